"""Every constant that planning and the stages depend on, with its reason.

None is a length in millimetres or an intensity. They were set on the training splits of all the benchmark sets.
`python -m tests.benchmarks.thresholds` measures again, on any data, those that separate the kinds of pair.
"""

from typing import Any, NamedTuple

Settings = dict[str, Any]


class Preset(NamedTuple):
    effort: float  # multiplies the voxels that block matching may use and, below 1, the iterations
    coarsening: float  # multiplies the finest spacing
    most_voxels: float  # on the finest free level
    stiffening_vox: float = 0  # added to a free field's smoothing on all levels but the last
    thorough: bool = False  # the middle free levels run longer, with a node for each voxel


PRESETS = {
    "fast": Preset(0.7, 1.4, 1e6),
    "default": Preset(1, 1, 6e6),
    "accurate": Preset(2, 1, 2e7, thorough=True),
    "smooth": Preset(1, 1, 6e6, stiffening_vox=1),
}

# The search
IN_PLACE = 0.5  # agreement on one grid that spares it. Two people's scans need a registration to come near it
SEARCH_SIDE = 14  # voxels across the smaller scan: the fewest that still show its layout
LARGEST_SEARCH_SIDE = 48  # and across the larger one, which bounds the FFT
SEARCH_DETAIL_SIGMA_VOX = 2.0  # shading broader than this is taken out
SEARCH_FLOOR = 1e-3  # a local variance below this is not amplified
SEARCH_EDGE_WEIGHT = 0.7  # beside shading's 1
NEAR_STARTS = 3  # kept from the usual turns
WORTH_SEARCHING = 0.7  # of the best placement's score; worse ones are dropped
GLANCE_SHARE = 0.7  # of the scan's extent is compared under all turns; the rest leaves the image as it turns
PIVOT_REACH = 0.3  # of a head's radius: about how far its brain's centre is from its own
TEMPLATE_ZOOM = 1.12
USUAL_TURN_DEGREES = 30  # the usual turns cover these


class Breadth(NamedTuple):
    turns: int  # 1000 leave no turn more than about 17° from one of them
    side: int  # points along each axis, at which they are compared
    placed: int  # the best turns, which get their best shift
    kept: int  # as starts


SEARCHES = {
    "quick": Breadth(600, 6, 4, 2),
    "thorough": Breadth(1000, 8, 40, 10),
    "exhaustive": Breadth(1000, 8, 150, 16),
}

# The choice among starts
APART_VOX = 0.8  # starts nearer than this lead to the same result
WORTH_KEEPING = 0.6  # of the best start's merit
FINALISTS = 3
MOVED_HANDICAP = 1.12  # any fitted start has had the chance to overfit
SHIFT_HANDICAP, FAR_SHIFT = 2.2, 0.3  # for each extent of shift, up to that share of an extent
TURN_HANDICAP, FAR_TURN_DEGREES = 1.4, (60, 120)  # it rises from none to this between these angles
NEAR_HEADERS = 0.15  # of the smaller scan's extent; a start within this is restrained
SAME_START_VOX = 2  # the free and the rigid trial began alike if this near, in the search's voxels
SECOND_START_HANDICAP = 1.03  # if they did not, a free trial from the rigid fit must agree this much better
START_ZOOM = 1.15  # the MNI template is about this much larger than a head
RIGID_IS_ENOUGH = 0.42  # a rigid trial that agrees this well needs no affine one
LOST, RESCALED_STARTS = 0.14, 20  # a stripped scan's affine trial that agrees less is tried again, from so many starts
LOST_POLARITY = 0.55  # of a rigid trial that has matched nothing: as many edges run one way as the other, or nearly
FOUND_GAIN = 1.4  # in agreement, by which an exhaustive search must then do better
UNUSUAL_TURN_DEGREES = 100  # no usual turn is as far
AFFINE_GAIN = 1.05  # in agreement, over the rigid trial
OTHER_SIZE, OTHER_SIZE_GAIN = 1.06, 1.15  # the affine trial's zoom and gain; a warp of one patient stays below them
CHALLENGER_STEPS = {True: 12, False: 20}  # for one contrast and for two, whose forces are weaker

# Block matching
BLOCK_SIDE_VOX = 4  # small enough for one contrast to be a linear function of another
BLOCK_FLOOR = 1e-5  # when trials are compared
BLOCK_SHARPNESS = 0.5  # a perfect block counts 1 / (1 − this) times more than its correlation alone would say
DAMPING = 0.002  # of the mean curvature; keeps a direction that no block sees from running away
LONGEST_STEP_VOX = 1.5  # beyond this a block's first-order shift means nothing
SHADING_SIGMA_VOX, MOST_SHADING = 3, 0.2  # shading is broader than the first, and a smaller share of the range
LINEAR_GAIN, ELASTIC_GAIN = 3, 2  # the most by which steps that fall short are lengthened
MUCH_SMALLER = 0.85  # a moving scan below this share of the fixed one's extent lends its own blocks
LINEAR_FIRST_SIDE, LINEAR_SECOND_SIDE = 22, 32  # voxels across the smaller scan; fewer give too few blocks
LINEAR_VOXELS, ELASTIC_VOXELS = 1e6, 1e6  # on the last level, at most

# Linear levels. Far from the optimum, the blocks that ask for the largest shifts are right; near it, they are outliers.
# Restraint keeps a limb from sliding along its own axis, and is lifted at the last level.
LINEAR_FIRST: Settings = {"iterations": 10, "tolerance_vox": 0.05, "restraint": 0.2}
LINEAR_SECOND: Settings = {"iterations": 10, "restraint": 0.2}
LINEAR_MIDDLE: Settings = {"iterations": 6, "restraint": 0.1, "outlier_shifts": 2, "floor": 1e-4}
LINEAR_UNRESTRAINED: Settings = LINEAR_SECOND | {"restraint": 0}
LINEAR_CLOSER: Settings = LINEAR_MIDDLE | {"iterations": 10}
LINEAR_LAST: Settings = {
    "iterations": 10,
    "tolerance_vox": 0.005,
    "outlier_shifts": 1,
    "floor": 1e-5,
    "symmetric": True,
    "cubic": True,
}
# Beside a much blurrier scan, such as PET, faint texture has no counterpart, and steps are short.
LINEAR_LAST_IF_BLURRED = LINEAR_LAST | {"iterations": 25, "outlier_shifts": 3, "floor": 3e-3}
BLURRED = 1.6  # the ratio of the two scans' pixels
LINEAR_DESCENT: Settings = {"iterations": 25, "step_vox": 0.3, "tolerance_vox": 0.002}
MIND_DESCENT: Settings = {"iterations": 20, "step_vox": 0.45, "metrics": {"mind": 4}}
MIND_HANDICAP = 1.08  # by which a rigid fit from there must agree better; one that saves a lost pair gains far more

INFORMATION_VOXELS = 2e5  # are plenty for a rigid fit by mutual information
SLIDE_HANDICAP = 0.06  # by which that fit must win, for each voxel of the search that it has moved the scan

# Elastic levels
_ELASTIC: Settings = {"iterations": 6, "floor": 1e-4}
ELASTIC_TRIAL: Settings = _ELASTIC | {"iterations": 3, "stiffness": 0.3}
ELASTIC_COARSE: Settings = _ELASTIC | {"tolerance_vox": 0.02, "outlier_shifts": 2}
ELASTIC_LAST: Settings = _ELASTIC | {"tolerance_vox": 0.02, "outlier_shifts": 1, "cubic": True}
# By whether the scans share a contrast. Only then are they precise enough for waves of two blocks, and faint texture.
ELASTIC_DETAIL: dict[bool, Settings] = {
    True: {"shortest_wave_vox": 8, "floor": 1e-5},
    False: {"shortest_wave_vox": 11, "floor": 1e-4},
}
STIFFNESSES = (1e6, 1e4, 1e3, 1e2, 10, 1)  # tried in turn, in units of the mean curvature, at the shortest wave
WAVE_MARGIN = 0.15  # of the extent, on each side
SOLVER_STEPS = 15  # of conjugate gradients; each solve starts from the last
CHEQUER_BLOCKS = 2  # the side of the squares that cross-validation holds out

# Free levels, for clean scans
FIRST_SIDE = 20  # voxels across the first; coarser levels match the wrong structures
CLOSE_FIRST_SIDE = 40  # beside a stripped scan, after a linear fit; a skull is then a voxel thick
LARGEST_ZOOM = 1.9  # from one level to the next
CHECK_EVERY = 4  # steps, between looks at whether a level has converged
_LEVEL: Settings = {"metrics": {"correlation": 1}, "signed": 0.3, "floor": 6e-4, "tolerance_vox": 0.01}
# Smoothing relaxes from coarse to fine. Between two people, MIND pays for its channels at the middle scales only.
# Symmetric forces draw large structures together. On finer levels, correlation's would lose a thin wall.
FIRST = _LEVEL | {"iterations": 8, "step_vox": 0.7, "radius_vox": 3.1, "blur_vox": 0.1, "floor": 3e-4, "signed": 0.4}
FIRST |= {"force_sigma_vox": 5, "field_sigma_vox": 2.1, "momentum": 0.83, "symmetric": ("correlation",)}
# A few long steps that shorten quickly do as well as twice as many even ones.
COARSE = _LEVEL | {"iterations": 9, "step_vox": 0.78, "last_step": 0.63, "momentum": 0.66, "signed": 0.1}
COARSE |= {"radius_vox": 1.6, "blur_vox": 0.25, "floor": 3.8e-4, "force_sigma_vox": 2.3, "field_sigma_vox": 0.75}
COARSE |= {"metrics": {"correlation": 1, "mind": 1.05}, "symmetric": ("mind",)}
# Between two people, a blend of two thick slices would show each edge twice. So from here on they are repeated.
MIDDLE = _LEVEL | {"iterations": 6, "step_vox": 1.4, "last_step": 0.47, "momentum": 0.48, "weak_force": 0.2}
MIDDLE |= {"radius_vox": 0.9, "blur_vox": 0.2, "floor": 1e-4, "force_sigma_vox": 2.6, "field_sigma_vox": 0.57}
MIDDLE |= {"metrics": {"correlation": 1, "mind": 2}, "symmetric": ("mind",), "slices": "repeated"}
FINE = _LEVEL | {"iterations": 6, "step_vox": 0.62, "momentum": 0.64, "slices": "repeated"}
FINE |= {"radius_vox": 0.7, "blur_vox": 0.2, "floor": 8e-4, "force_sigma_vox": 1.7, "field_sigma_vox": 0.52}
THOROUGH: Settings = {"iterations": 20, "field_spacing_vox": 1}
# One patient's texture corresponds, so it is matched in wider windows, and by MIND to the end. Steps stay long, as a
# ventricle's wall has far to go. Split slices would take half as long again, for nothing.
_ONE_PATIENT = _LEVEL | {"last_step": 0.9, "weak_force": 0.16, "blur_vox": 0.07, "slices": "whole"}
ONE_PATIENT_MIDDLE = _ONE_PATIENT | {"iterations": 8, "step_vox": 1.3, "momentum": 0.8, "signed": 0.1}
ONE_PATIENT_MIDDLE |= {"radius_vox": 1.3, "floor": 7e-4, "force_sigma_vox": 3.5, "field_sigma_vox": 0.65}
ONE_PATIENT_MIDDLE |= {"metrics": {"correlation": 1, "mind": 6}}
ONE_PATIENT_FINE = _ONE_PATIENT | {"iterations": 8, "step_vox": 1.05, "momentum": 0.53}
ONE_PATIENT_FINE |= {"radius_vox": 2.3, "floor": 3e-3, "force_sigma_vox": 2.4, "field_sigma_vox": 0.7}
ONE_PATIENT_FINE |= {"metrics": {"correlation": 1, "mind": 0.3}}
# Where fine detail corresponds, as in the cortex, coarse levels that chase it alias it. So they are stiffer and see
# correlation alone, steps follow the force's own size, and the last level has a node for each voxel.
_DETAILED = _LEVEL | {"step_vox": 0.9, "momentum": 0, "weak_force": 1.5, "force_sigma_vox": 2.3}
_DETAILED |= {"symmetric": ("correlation",)}
DETAILED_COARSE = _DETAILED | {"iterations": 12, "radius_vox": 2, "blur_vox": 0.2, "field_sigma_vox": 1.3}
DETAILED_MIDDLE = _DETAILED | {"iterations": 10, "radius_vox": 2.4, "blur_vox": 0.25, "field_sigma_vox": 0.7}
DETAILED_FINE = _LEVEL | {"iterations": 11, "step_vox": 0.8, "radius_vox": 2.5, "blur_vox": 0, "signed": 1}
DETAILED_FINE |= {"field_spacing_vox": 1, "force_sigma_vox": 0.5, "field_sigma_vox": 0.42}
DETAILED_FINE |= {"momentum": 0.4, "weak_force": 1}
# It follows the usual levels. MIND's patches are too wide to add to it.
DETAILED_ACROSS_CONTRASTS = DETAILED_FINE | {"metrics": {"correlation": 1, "mi": 0.5}}
DETAILED_BUDGET = 3  # times the preset's voxels, for one more level, as the air is cut off by then
WORTH_A_LEVEL = 0.85  # of the last spacing
FINER_DETAIL = DETAILED_FINE | {"iterations": 16, "radius_vox": 3.5}
DETAILED_IN_A_SLICE: Settings = {"iterations": 20, "field_sigma_vox": 2}  # two cuts share less of their layout
# A mean of organs that differ much is blurred at first, and MIND finds its way there better than correlation does.
TO_A_BLURRED_MEAN: Settings = {"metrics": {"correlation": 0.6, "mind": 3}, "symmetric": ("mind",)}
# For one patient, under a user's own terms.
STIFF = _LEVEL | {"iterations": 20, "step_vox": 0.2, "radius_vox": 3, "blur_vox": 0.3}
STIFF |= {"force_sigma_vox": 6, "field_sigma_vox": 2}
# After a network.
ON_CLASSES: Settings = {"metrics": {"mse": 30}, "anchored": True, "weak_force": 1}
ON_BOTH: Settings = {"iterations": 8, "radius_vox": 1.5}
DENOISED_STIFFNESS = 1.5
TOUCH_UP: Settings = {"iterations": 3, "step_vox": 0.2, "field_spacing_vox": 1, "field_sigma_vox": 1}
NOISE_RADIUS, NOISE_FLOOR, NOISE_BLUR, NOISE_STIFFNESS = 2.8, 0.22, 1.4, 0.87  # how each grows with the noise
# Across contrasts, unsigned correlation draws any edge onto any other. So MIND leads, and the field is stiffer.
ACROSS_CONTRASTS: Settings = {"metrics": {"correlation": 0.6, "mind": 3, "mi": 0.45}, "symmetric": ("mind",)}
LAST_ACROSS_CONTRASTS = ACROSS_CONTRASTS | {"metrics": {"correlation": 0.6, "mind": 1.5, "mi": 0.45}}
FACTORS_ACROSS_CONTRASTS = {"radius_vox": 0.6, "field_sigma_vox": 1.5, "force_sigma_vox": 1.3}
LEAST_RADIUS_VOX = 0.5
ALONE = {"mind": 4, "mi": 0.5, "mse": 30, "low_rank": 30}  # weights that give forces the size of correlation's

# Comparing trials
JUDGED_VOXELS = 5e5  # at most
QUIET_NOISE = 0.06  # of the range; voxels are merged until the noise is this low
UNSEEN_ZOOM = 1.7  # a trial's last level is this much coarser than the voxels that judge it
INTERIOR_SHARE = 0.9  # of a block's voxels lie in the body
SMALL_VOXELS = 3e5  # below this, a thorough search would cost as much as all the levels
WORTH_SEARCHING_AGAIN = 0.45  # a small scan gets one all the same, if its rigid trial agrees less than this

# The contrast, by polarity
PLAUSIBLE = 0.7  # of the best start's score
GUESSED_POLARITY = 0.45  # before any alignment
POLARITY_BY_AGREEMENT = (
    (0.15, 0.25, 0.45),
    (0.2, 0.58, 0.9),
)  # agreements, and the least polarity of one contrast at each
LINEAR_POLARITY = 0.3  # after a linear fit
POOR_AGREEMENT = 0.28  # after the free trial; two heads in two contrasts seldom do better
FORCED_AGREEMENT = 0.3  # a signed fit of two contrasts stays below this
FORCED_POLARITY, UNFORCED_POLARITY = 0.88, 0.5  # two contrasts stay below these, after a signed fit and an unsigned one
# Two people's FLAIR and T1 stay below these, after a rigid fit and an unsigned one. Signed, the brain meets the scalp.
MIXED_POLARITY, LARGE_UNFORCED_POLARITY = 0.7, 0.78
OTHER_HISTOGRAM = 0.14  # of the range. Nine in ten pairs of one contrast stay below it, and few of two contrasts
NONLINEAR = 0.07  # the same holds for this
ALIGNED_POLARITY = 0.93  # for one patient, once aligned. T1 with FLAIR reaches 0.8
NOISY_POLARITY = 0.9  # noise leaves only the strong edges, which run alike in most contrasts
ALIKE_POLARITY = 0.85  # for two people, rigidly aligned
CT_POLARITY = 0.5  # below this a scan is surely of another modality than the CT beside it
UNLIKE_POLARITY = 0.96  # where one scan alone is CT
BIASED = 1.8  # the factor by which the gain between two scans may vary across them
SHADED = 1.3  # from here on, that alone makes a plain difference in bright tissue

# The subjects and the motion
# Agreement after the free trial, for one contrast and for two. Two people's brains reach 0.48 and 0.43; one patient's
# lungs reach 0.57, and a warped head in two contrasts 0.44.
ONE_PATIENT = {True: 0.52, False: 0.4}
ONE_PATIENT_IF_SMALL = 0.62  # two people's brains at 55 voxels across reach 0.6; heart phases pass 0.65
# Heads reach 0.66 and 0.19 with a template. One patient's scans that need a free field agree better, or strain it more.
TEMPLATE_AGREEMENT, TEMPLATE_STRAIN = 0.7, 0.2
TEMPLATE_QUIET = 1.5  # the other scan's noise, over a template's
ONE_PATIENT_FINISHED = 0.5  # for two contrasts, after a finer smooth level
# That level's agreement and mutual information, over the free trial's. Two people's heads fall short in one of them.
FINER_GAIN, FINER_INFORMATION = 1.11, 0.92
NOISY = 0.05  # of the range; from here on even one patient's scans may agree poorly
TWO_PEOPLE, STRONG_STRAIN = 0.45, 0.2  # agreement below the first, under strain above the second
CLEAR_POLARITY = 0.75  # and polarity above this
HOPELESS = 0.22  # a rigid agreement below this, in what looks like one contrast, is not one patient's
PLAIN_INFORMATION = 1.25  # the free trial's mutual information over the rigid one's. One patient's heads reach 1.21
SLIGHT_INFORMATION = {True: 1.25, False: 1.12}  # below this, one patient is likelier; for noisy scans and clean ones
NEARLY_AS_WELL = 0.92  # the smooth trial's agreement over the free one's, that one patient's noisy scans reach
PLAIN_INFORMATION_IF_BLURRED = 1.55  # one patient's PET and MR reach 1.5
BLURRED_QUIET = 5  # an MR's noise is at least this many times a PET's, from voxel to voxel
SLIGHT_INFORMATION_IF_BLURRED = 1.16  # one patient's PET reaches 1.13, and a template of another contrast passes 1.19
SLIGHT_GAIN = 1.14  # across contrasts, the free trial must beat the rigid one by this factor
# The smooth trial does as well as the free one if that leads by no more than the first figure, and it reaches the
# second as a share of the free one's agreement. By (one contrast, agreement as good as one patient's).
AS_WELL = {
    (True, True): (0.1, 0.97),
    (True, False): (-0.2, 0.97),  # probably two people, so the smooth field must win clearly
    (False, True): (1, 0.85),  # a free field always leads, by drawing unlike edges together; finer detail decides
    (False, False): (0.05, 0.97),
}
FAR_BETTER, MENDED = 0.3, 0.085  # a block's gain in r², and the share of blocks. Most heart phases pass 0.1
MENDED_BESIDE_SMOOTH = 0.7  # of what the smooth field mended; heart phases pass 1, and broad warps stay below 0.5
UNMATCHED = 0.002  # of the body may still be plainly out of place after the smooth trial
# The free trial's agreement over the rigid one's. Noise alone gives the first; two people's scans pass the second.
NOISE_GAIN, MODEST_GAIN = 1.06, 1.25
BARELY_UNMATCHED, MUCH_UNMATCHED = 0.0003, 0.02  # after the rigid trial. Even a weak heartbeat passes the first
BELIEVED_INFORMATION = 1.02  # and the least gain in mutual information
BELIEVED_GAIN, BELIEVED_VOX = 1.15, 1  # across contrasts, the least gain and size of a deformation that is kept
ONE_PATIENT_STRAIN = 0.24  # across contrasts; a head that is warped by 7 mm stays below it
ALIKE_STRAIN = {3: 0.38, 2: 0.68}  # by dimensions. Brains stay below it, and hearts and abdomens above
STRAIN_BY_SIDE = (44, 72), (0.55, 1)  # voxels across, and the share of that strain. With fewer there is no fine detail

# Focal change in one patient, such as a ventricle's growth. Block matching passes over it, as it does over a lesion.
FOCAL_ZOOM = 1.6  # times the finest spacing; at this, errors of interpolation have faded and a shell has not
FOCAL_BLUR_VOX = 0.7
FOCAL_SHADING_VOX = 6  # broader differences are put down to the scanner
SHARED_EDGES = 0.7  # 1 if both scans have the same gradients throughout a shell
FOCAL_DIFFERENCE, FOCAL_OVER_USUAL = 0.04, 8  # at least: of the intensity range, and times the body's median difference
LEAST_SHELL_VOXELS, LEAST_SHELL_SHIFT_VOX = 25, 0.3  # the second is half a voxel of the finest level
FOCAL_REACH_VOX = 2  # about a shell, the field is free
FOCAL = _LEVEL | {"iterations": 20, "step_vox": 0.4, "radius_vox": 2, "signed": 1, "momentum": 0.6, "weak_force": 3}
FOCAL |= {"force_sigma_vox": 1.2, "field_sigma_vox": 0.5, "field_spacing_vox": 1, "blur_vox": 0, "anchored": True}

# Missing tissue
HIDDEN_TISSUE = 0.05  # of the other scan's body, before a blank counts as a mask
HIDDEN_BESIDE_BLANK = 0.3  # the same if both have a blank: two stripped scans always differ a little
STRIPPED = 0.4  # of a scan is blank; a reconstruction's circle leaves half as much
SKULL_RIM = 0.16  # of the search's voxels: about the fluid and bone between a brain and its scalp
PLAIN_DIFFERENCE = 0.15  # of the intensity range
COUNTERPART = 0.03  # of a blob's edge
MISMATCHED = 0.1  # of a blob's surroundings
BLOB_MARGIN_VOX = 3  # left out about a blob, as the windows of coarse levels reach that far
INPAINTING_SIGMAS_VOX = (4, 4, 4, 2, 2, 2, 1, 1, 1)  # wide to reach the middle of a hole, then narrow for its edge
