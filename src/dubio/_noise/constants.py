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
# Two classes swap labels if the other's label is on this share of the surest images of each. Weak models stay under it.
LEAST_SWAPPED = 0.25
# Hardness is clipped at this many standard deviations, so that a few images cannot decide its slope.
MOST_HARDNESS = 3.0
# A model is never quite calibrated, and wrong labels can mimic that: on clean labels they gained up to 0.3 nats each,
# times the model's error rate. So they are believed outright only if they gain this much, plus a few nats.
MISFIT_PER_ERROR, MISFIT_NATS = 0.45, 2.0
# The verdict turns over this share of that allowance, plus those nats, so that one more image changes it little.
MISFIT_SPREAD = 0.2
# Where they gain less, the estimate leans toward blaming the model: calling all labels wrong costs this many nats.
NATS_FOR_ALL_WRONG = 30.0
# Each then also costs up to this much, which leaves only those that the model is sure of. The full cost is what clears
# resnet18's clean CIFAR labels at that error rate. It falls steeply, as solar's real mistakes at 0.13 gain as little.
MISFIT_PENALTY, WEAK_ERROR, WEAKNESS_POWER = 0.26, 0.28, 4

# The cautious fit, which sets the threshold until checks say more. It lies this many nats from the best.
CAUTIOUS_NATS = 1.92
# Labels hardly tell s and γ from the model's own errors. It pulls them toward 0 by this many nats times √images.
STRUCTURE_PENALTY = 0.6
# A weak model is at times sure and wrong. It takes the share of such images as the error rate to this power, which is
# what clean labels show at worst. The estimate takes none: wrong labels would make up for too many.
OUTLIER_POWER = 2
# Its lead over the estimate falls by a factor of e with this many checks that the model asked for.
CHECKS_TO_TRUST = 25

# Checks. These were chosen on LabelMe's one vote, clothing's similar40, and half of fashion at 112 pixels.
# The standard deviations of a, b and u in `teaching.py`. The last is so wide that it rules nothing out.
CHECK_SHIFT, CHECK_SLOPE, SELECTION_SHIFT = 1.5, 0.25, 100.0
# ε: no class is so unlikely that checks on similar images cannot make it the likeliest.
POSTERIOR_FLOOR = 0.003
# That floor follows the prior, plus this much for all classes together. With more, sure answers seem wrong too often.
FLOOR_OF_UNLIKELY = 0.1
# The kernel: how much similar images have in common, and how fast that falls as their features and their priors differ.
NEIGHBOUR_VARIANCE, FEATURE_DECAY, PRIOR_DECAY = 9.0, 2.0, 4.0
# The share of checks that are taken to be slips, so that one cannot overturn all its neighbours.
CHECK_ERROR = 0.02
# With this many checks, the head that has learnt them counts as much as the head on the labels alone.
CHECKS_FOR_HALF = 30
# One card in this many is a spot check. With one in two, LabelMe's labels end 1.5 points worse.
SPOT_CHECK_EVERY = 3
# A flagged label is a sure mistake if its suggestion is at least this likely.
SURE = 0.98

# A head that has learnt a class from fewer independent images is often sure and wrong about the next one.
FEWEST_TO_JUDGE = 5
# No label is flagged that is at least four times as likely to be right as wrong.
LOWEST_FLAGGED = 0.2
# Beyond this many images times classes, the fit sees each image's likeliest classes, and the cautious fit a sample.
MOST_CELLS = 2_000_000
# The fits that only rank heads or starting points see fewer, as there are dozens. All images count in a head's score.
MOST_CELLS_TO_COMPARE = 250_000

# Tags, as in `tags.py`. The priors of s₀, b₀, w, the bend, m₀, e₀ and g: about one tag in eight is forgotten, and for
# every dozen that are given one is invented.
TAG_PRIORS = ((0.5, 1.5), (0.0, 3.0), (1.0, 0.5), (0.5, 1.0), (-2.0, 1.5), (-2.5, 2.0), (0.5, 0.5))
# The scales of Student's t for s, for b, and for the rates of each tag and annotator.
TAG_SCALES = (0.3, 1.0, STUDENT_SCALE)
# A pair of tags counts if it goes together by this many standard errors. Its weight then has a prior of this deviation.
CONTEXT_ERRORS, CONTEXT_SCALE = 2.0, 0.6
