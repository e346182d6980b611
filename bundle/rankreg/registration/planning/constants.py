SEARCH_SIDE, LARGEST_SEARCH_SIDE = 14, 48
SEARCH_EDGE_WEIGHT, SEARCH_DETAIL_SIGMA_VOX, SEARCH_FLOOR = 0.7, 2.0, 1e-3
NEAR_STARTS, WORTH_SEARCHING = 3, 0.7
ALL_TURNS, GLANCE_SIDE, GLANCE_SHARE = 1000, 8, 0.7
VOXELS_A_TURN, FAR_TURNS, FAR_STARTS_A_TURN = 2e4, (4, 48), 0.25
APART_VOX, WORTH_KEEPING = 0.8, 0.6
MOVED_HANDICAP, SHIFT_HANDICAP, FAR_SHIFT = 1.12, 2.2, 0.3
FAR_TURN_DEGREES, TURN_HANDICAP = (30, 120), 1.4
BLOCK_SIDE_VOX, FLAT_BLOCK_SIDE_VOX, BLOCK_FLOOR, BLOCK_SHARPNESS, OUTLIER_SHIFTS, PW = 4, 4, 1e-5, 0.5, 1.0, 1
DAMPING, LONGEST_STEP_VOX, LARGEST_GAIN = 0.002, 1.5, 3
WAVE_MARGIN, BENDING_POWER, SOLVER_STEPS, CHEQUER_BLOCKS = 0.15, 2, 10, 2
STIFFNESSES = (1e6, 1e4, 1e3, 1e2, 10, 1)
CVGAIN, CVF, EGAIN = 0.0, 1, 2
LOG=[]; SEL=[]
EQ=0.75
CHECK_EVERY=5
from typing import NamedTuple


class Preset(NamedTuple):
    effort: float  # multiplies the iterations
    coarsening: float  # multiplies the finest spacing
    most_voxels: float  # on the finest level
    field_spacing_vox: float
    stiffening_vox: float = 0  # added to the field's smoothing on all levels but the last
PRESETS = {
    "fast": Preset(0.7, 1.4, 1e6, 2),
    "default": Preset(1, 1, 6e6, 2),
    "accurate": Preset(3, 1, 2e7, 1.3),
    "smooth": Preset(1, 1, 6e6, 2, 1.3),
}
def _level(**k): return dict(metrics={"correlation":1},radius_vox=2,signed=0.3,field_spacing_vox=2,tolerance_vox=0)|k
FIRST=_level(iterations=10,step_vox=.65,radius_vox=2.9, blur_vox=0.2, force_sigma_vox=3.8, field_sigma_vox=1.6)
COARSE=_level(iterations=12,step_vox=.62,metrics={"correlation": 1, "mind": 1.2}, blur_vox=0.2, force_sigma_vox=2.4, field_sigma_vox=1.0)
MIDDLE=_level(iterations=10,step_vox=.56,metrics={"correlation": 1, "mind": 1.8}, blur_vox=0.25, force_sigma_vox=2.3, field_sigma_vox=0.4)
FINE=_level(iterations=7,step_vox=.45,radius_vox=0.6, blur_vox=0.35, force_sigma_vox=1.5, field_sigma_vox=0.5)
FIRST_SIDE, LARGEST_ZOOM = 20, 1.9
FLOOR=6e-4
NOISE_RADIUS, NOISE_FLOOR, NOISE_BLUR, NOISE_STIFFNESS = 2.7, 0.18, 1.15, 0.87
ACROSS_CONTRASTS = {"mi": 0.3}
ALONE = {"mind": 4, "mi": 0.5, "mse": 30, "low_rank": 30}
LINEAR_FIRST_SIDE, LINEAR_SECOND_SIDE, LINEAR_LAST_SIDE = 20, 28, 100
RESTRAINT=0.05
FINALISTS=3
N0,N1=10,10
N2,R1,R2,WEAK=10,0.02,0.03,0.0
LINEAR_DESCENT_STEPS=25
TRIAL_STEPS,TRIAL_STIFFNESS=3,0.3
ELASTIC_VOXELS,LINEAR_VOXELS,JUDGED_VOXELS=1e6,1e6,5e5
EN,ET,WAVE=6,.02,8
STIFF=_level(iterations=20,step_vox=.2,radius_vox=3,blur_vox=.3,force_sigma_vox=6,field_sigma_vox=2)
AFF,SEQ=0,False
TOUCH_UP = {"iterations": 3, "step_vox": 0.2, "field_spacing_vox": 1, "field_sigma_vox": 1}
QUIET_NOISE=.06
INTERIOR_SHARE=.9
HIDDEN_BESIDE_BLANK,HIDDEN_TISSUE=.3,.05
GUESSED_POLARITY,SAME_POLARITY,ALIGNED_POLARITY=.3,.6,.93
SAME_SUBJECT=.5
FREE_LEAD,SMOOTH_SHARE,SLIGHT_GAIN=.1,.97,1.14
BELIEVED_VOX=1
BIASED=1.8
NEAR_HEADERS=.15
CHALLENGER_STEPS=12
SMALL_VOXELS=3e5
TWO_PEOPLE,ONE_PATIENT=0,1
SAME_START=2
POLARITY_BY_AGREEMENT=(.15,.35),(.45,.9)
FAR_TURN_DEGREES=(60,120)
RESTRAINT,R1=.2,.1
LINEAR_GAIN,ELASTIC_GAIN,MUCH_SMALLER=3,2,.85
L0=dict(iterations=10,tolerance_vox=.05); L1=dict(iterations=10); L2=dict(iterations=6,restraint=.1,outlier_shifts=2,floor=1e-4)
L3=dict(iterations=10,tolerance_vox=.005,outlier_shifts=1,floor=1e-5,symmetric=True,cubic=True)
E0=dict(iterations=3,stiffness=.3,floor=1e-4); E1=dict(iterations=6,tolerance_vox=.02,floor=1e-4,outlier_shifts=2); E2=dict(iterations=6,tolerance_vox=.02,floor=1e-5,outlier_shifts=1,cubic=True)
TWO_PEOPLE,ONE_PATIENT,STRONG_STRAIN,ALIKE_POLARITY=.45,.52,.15,.85
PLAUSIBLE,GUESSED_POLARITY=.7,.45
LINEAR_FIRST_SIDE,LINEAR_SECOND_SIDE=22,32
POLARITY_BY_AGREEMENT=(.2,.45),(.5,.9)
LEAST_BLOB_VOXELS=3
INPAINTING_SIGMAS_VOX=(4,4,4,2,2,2,1,1,1)
MT={}
E1N=E1|dict(outlier_shifts=1)
FREE_LEAD_IF_POOR,BELIEVED_GAIN,UNLIKE_POLARITY=-.2,1.15,.96
GROUP_LAST=2
COUNTERPART,MISMATCHED=.5,.1
