"""Every constant of the noise model, with its reason. The scorecard benchmark judges a change to any of them."""

# Priors. A pair is the mean and the standard deviation of a normal one. Student's t has 3 degrees of freedom.
# ln t, about the value that the margins imply: calibrated, normal log-odds have a variance of twice their mean.
LOG_TEMPERATURE_SPREAD = 1.25
# a₀: about one label in twenty is wrong, and anything from none to half is plausible.
LOG_ODDS = (-3.0, 2.0)
# s and γ: with few images, mistakes are taken to be independent of how an image looks.
HARDNESS_SLOPE, PLAUSIBILITY = (0.0, 0.25), (0.0, 0.4)
# Their upper limits are the most among CIFAR-10N's workers. Beyond them, the model's own errors pass as wrong labels.
MOST_HARDNESS_SLOPE, MOST_PLAUSIBILITY = 0.6, 0.9
# b follows Student's t: the classifier has learnt its classes' frequencies, but may be far off for a few.
OFFSET_SCALE = 0.25
# a and c follow Student's t too: small classes follow the rest, and a few can stand out.
STUDENT_SCALE = 0.5
# So does S, with this scale over √(classes − 1): the more pairs there are, the more stand out by chance.
PAIR_SCALE = 2.25
# Hardness is clipped at this many standard deviations, so that a few images cannot decide its slope.
MOST_HARDNESS = 3.0
# Where wrong labels and a weak model explain the data equally well, the estimate is to blame the model.
NATS_FOR_ALL_WRONG = 30.0

# The range. A 95% interval holds all fits within this many nats of the best.
INTERVAL_NATS = 1.92
# Labels hardly tell s and γ from the model's own errors. Each end pulls them its way by this many nats times √images.
STRUCTURE_PENALTY = 0.6
# A weak model is at times sure and wrong. The low end takes the share of such images as its error rate to this power,
# which is what clean labels show at worst. The estimate takes none: wrong labels would make up for too many.
OUTLIER_POWER = 2
# Mistakes that the model has learnt too are invisible. Until checks say more, they may add this much to the log-odds.
SHARED_MISTAKES = 1.5

# Checks correct the log-odds of a wrong label by a line. These are the standard deviations of its shift and slope.
CHECK_SHIFT, CHECK_SLOPE = 1.0, 0.3

# No label is flagged that is at least four times as likely to be right as wrong.
LOWEST_FLAGGED = 0.2
# The fit uses a random sample of at most this many images times classes, which bounds its time and memory.
MOST_CELLS = 2_000_000
# The fits that only rank heads or starting points take fewer, as there are dozens. All images count in a head's score.
MOST_CELLS_TO_COMPARE = 250_000
