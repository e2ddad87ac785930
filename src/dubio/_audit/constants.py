"""The audit's tuned constants. They were set on the training halves of the benchmark's photos, with planted faults."""

# The graph
NEIGHBOURS = 64  # more than the largest set of copies, and than the largest clump of junk
OUTLINE_NEIGHBOURS = 8
EXACT_UP_TO = 20_000  # images; about here the approximate search becomes the quicker one

# Copies
CANDIDATE = 0.6  # of the last neighbour's distance; 0.7 found 0 to 2 more copies in 100, for a fifth more work
OUTLINE_CANDIDATE = 0.5
LEAST_CORRELATION = {16: 0.6, 24: 0.55, 48: 0.45}  # by the side at which a pair is aligned
FAINTEST_DETAIL = 1.5  # of 255; less is a sensor's or a JPEG's noise
SAME_DETAIL, SAME_COLOUR = 0.32, 0.15  # the most that copies may mismatch
RIVALS, RATIO = 2, 0.45  # how many distant neighbours a match must beat, and by what factor
LARGEST_SET = (4, 60)  # the range of the limit on a set's size
SMALLEST_COMPARED = 24  # pixels; in smaller images a copy cannot be told from a look-alike
LEAST_FINE_DETAIL = 0.05  # Digits enlarged from 8 pixels have 0.02, CIFAR 0.22, and photos 0.3 or more.

# Outliers
OUTLIER_RANKS = (20, 40)  # the range of the neighbour that is measured; the 20th missed most of a clump of 16 scenes
OUTLIER_DEVIATIONS = 2.2  # 2 flagged up to 2.7% of ordinary photos, and 2.5 up to 1.9%
LEAST_EXCESS = 0.5  # over the usual distance; among very even images, a few deviations are nothing that one would see

# Against the usual brightness and sharpness. No ordinary photo had under 0.47 and 0.41, nor a spoilt one over 0.28.
DARK, BLURRY = 0.3, 0.35
