"""The audit's tuned constants. They were set on the training halves of the benchmark's images, with planted faults."""

# The graph
LARGEST_GROUP = (4, 60)  # the range of the limit on a group's size
RIVALS = 24  # the neighbours, past that limit, that show what many images share
NEIGHBOURS = LARGEST_GROUP[1] + RIVALS
OUTLINE_NEIGHBOURS = 8
EXACT_UP_TO = 20_000  # images, which take seconds to compare in all pairs
CELL_SIZE = 1_000  # the usual number of images around one centre, in the approximate search
CELLS_OF_AN_IMAGE = 6  # It is found from this many of the nearest centres.

# Pairs worth comparing
CANDIDATE = 0.7  # of the last neighbour's distance
OUTLINE_CANDIDATE = 0.65
MISSES = 2  # An image follows its neighbours until this many are no relatives.
SMALLEST_COMPARED = 24  # pixels; in smaller images a copy cannot be told from a look-alike
LEAST_FINE_DETAIL = 0.05  # Digits enlarged from 8 pixels have 0.02, CIFAR 0.22, and photos 0.3 or more.
PLAIN_MARGIN = 0.1  # of an image's range of greys; a JPEG's ringing beside a bar stays under it

# The first look, at thumbnails
FIRST_SIDE = 64
LEAST_CORRELATION = {16: 0.6, 24: 0.55, 48: 0.45}  # by the side at which a pair is aligned
SAME_COLOUR = 0.15  # the most that the colours may differ
LEAST_DETAIL = 0.75  # the correlation of all detail; no pair that passed the next limit had under 0.82
# The correlation of the detail that the rivals lack. Two filled-in forms, or two plain solar cells, had up to 0.8.
# Exposures of one tile and copies of a photo mostly had over 0.9.
OWN_DETAIL = 0.8
OWN_DETAIL_OF_A_PERFECT_COPY = 0.55  # Rivals may explain nearly all of an image, and leave mostly noise.
TEMPLATE = 0.4  # the share of its detail that rivals explain, above which an image is one of many look-alikes

# The closer look, at the originals. Each limit is on 1 − the correlation in small windows.
CLOSER_SIDES = (192, 384)
COPY_TYPICAL = 0.0033  # in the median window; 3% of the pairs of exposures of one tile are under it
RESCALED_COPY_TYPICAL = 0.012  # Copies that were shrunk and then compressed hard had up to 0.011.
RECOMPRESSED_COPY_TYPICAL = 0.025  # JPEG's quality 15 gave up to 0.022.
MORE_BLOCKS, SAME_LIGHT = 0.15, 0.01  # Such copies had at least 0.2, and a change of brightness under 0.001.
PERFECT_COPY_WORST = 0.03  # No two solar cells had less.
COPY_WORST = 0.25  # Garments with another print, and forms with other words, had at least 0.56.
SHOT_MEAN = 0.12  # Exposures of one tile mostly had under 0.07, and two forms at least 0.19.
SHOT_WORST_AMONG_LOOK_ALIKES = 0.1  # Solar cells that were cut from one ingot mostly have more.

# Outliers
OUTLIER_RANKS = (20, 40)  # the range of the neighbour that is measured; the 20th missed most of a clump of 16 scenes
# How far junk lies on the way from the usual distance to that of unrelated pictures. Up to 0.1% of ordinary images
# lie further, and at 0.85 a tenth of the planted junk was missed.
OUTLIER = 0.8
OUTLIER_DEVIATIONS = 2.2  # what makes an image unusual, as 3% to 6% of ordinary ones are
LEAST_EXCESS = 0.5  # over the usual distance; among very even images, a few deviations are nothing that one would see

# Against the usual brightness and sharpness. No ordinary photo had under 0.47 and 0.41, nor a spoilt one over 0.28.
DARK, BLURRY = 0.3, 0.35

# Shortcuts, weak slices and shift
FALSE_ALARMS = 0.01  # the chance of any, for each of the three, allowing for all that were tried
LEAST_DIFFERENCE = 0.2  # between the shares of two sets of images that have a trait
LEAST_ODDS_RATIO = 8  # as of 75% against 27%; the shapes of photos of different garments gave up to 6
WEAK_DIFFERENCE, WEAK_RATIO = 0.05, 2  # between the error rates in a slice and elsewhere
LEAST_SEPARABILITY = 0.7  # the area under the ROC curve
