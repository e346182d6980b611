"""What the trials say: which model a pair needs, and whether it is one patient's."""

import functools

from rankreg.registration.planning import constants, measurements
from rankreg.registration.planning.linear_trials import Trial
from rankreg.registration.planning.measurements import Measurements, Motion
from rankreg.registration.planning.rules import Rules
from rankreg.registration.planning.trials import Trials

_TINY = 1e-9


class Verdict:
    """Asks for as few trials as will settle it, and notes what it finds among their measurements."""

    def __init__(self, trials: Trials) -> None:
        self.trials, self.choices = trials, trials.choices

    @property
    def measured(self) -> Measurements:
        return self.trials.measured

    @property
    def rules(self) -> Rules:
        return self.trials.rules

    @functools.cached_property
    def free(self) -> Trial:
        return self.trials.free()

    @functools.cached_property
    def smooth(self) -> Trial:
        return self.trials.judged("smooth", self.free.pipeline.then(self.rules.smooth_trial()))

    @functools.cached_property
    def finer(self) -> Trial:
        """The smooth trial, a level further. It is needed only across contrasts."""
        return self.trials.judged("smooth", self.smooth.pipeline.then(self.rules.smooth(same_contrast=False)[-2:-1]))

    def simplest(self) -> Trial:
        """Of the rigid, the smooth and the free trial: the simplest that explains detail which none was fitted to."""
        if self._is_ct_with_another_modality():
            return self._chosen("rigid", self.trials.rigid)
        free = self.free
        has_landmarks = self.trials.pair.guidance.landmarks is not None  # a stiff field could not reach them
        if self.choices.same_subject is False or has_landmarks or self._plainly_two_people(free):
            return self._chosen("free", free)
        if self.trials.differ_in_size and not self._agree_well(free):  # one patient's lungs may, too
            return self._chosen("free", free)
        if self._two_people_in_two_contrasts(free):
            return self._free_unless_warped()
        # Across contrasts, some gain is always to be had by drawing unlike edges together.
        rigid = self.trials.rigid
        at_rigid = rigid.agreement
        is_hopeless = self.measured.same_contrast and at_rigid.mean < constants.HOPELESS
        least_gain = 1 if at_rigid.polarity > constants.ALIGNED_POLARITY or is_hopeless else constants.SLIGHT_GAIN
        if free.agreement.mean < least_gain * at_rigid.mean or self._is_one_patients_tracer_scan(free):
            return self._chosen("rigid", rigid)
        if motion := self._plain_motion(rigid, free):
            return self._chosen(motion, free if motion == "free" else rigid)
        smooth = self.smooth
        if self._does_as_well(smooth, free):
            return self._chosen("smooth", smooth)
        if not self._may_be_one_patient_obscured(free):
            return self._free_unless_warped()
        return self._chosen("smooth", smooth) if self._information_gain(free) > 1 else self._chosen("rigid", rigid)

    def _free_unless_warped(self) -> Trial:
        """Across contrasts, a strongly warped scan looks like another person's, until a smooth field is refined."""
        if self.measured.same_contrast or self.rules.is_small or self.measured.blank:
            return self._chosen("free", self.free)
        free, finer, information = self.free, self.finer, self.trials.information
        is_sharper = finer.agreement.within > constants.FINER_GAIN * free.agreement.within
        if is_sharper and information(finer.pipeline) > constants.FINER_INFORMATION * information(free.pipeline):
            self.trials.note(strong_warp=True)
            return self._chosen("smooth", free)
        return self._chosen("free", free)

    def _plain_motion(self, rigid: Trial, free: Trial) -> Motion | None:
        """A modest gain may come from fitting the noise. Real motion leaves some structure plainly out of place."""
        gain = free.agreement.mean / max(rigid.agreement.mean, _TINY)
        if not self.measured.same_contrast or gain > constants.MODEST_GAIN:
            return None
        unmatched = self._unmatched(rigid)
        if gain < constants.NOISE_GAIN and unmatched < constants.UNMATCHED:
            return "rigid"
        if unmatched < constants.BARELY_UNMATCHED and not self.measured.blank:  # within brains, little is so plain
            return "smooth"
        return "free" if self.rules.is_small and unmatched > constants.MUCH_UNMATCHED else None

    def _chosen(self, motion: Motion, trial: Trial) -> Trial:
        same_subject = self.choices.same_subject
        if same_subject is None:
            same_subject = motion != "free" or self._one_patient_that_moved(trial)
        self.trials.note(motion=motion, same_subject=same_subject)
        if motion != "free":
            self.trials.find_contrast(trial.agreement, one_patient=True)
        return trial

    def _one_patient_that_moved(self, free: Trial) -> bool:
        """Few voxels hide what sets two people apart. So small, clean scans must agree better, unless in place."""
        must_agree_better = self.rules.is_small and self.trials.search and self.measured.noise < constants.NOISY
        if must_agree_better and free.agreement.mean < constants.ONE_PATIENT_IF_SMALL:
            return False
        return self.measured.same_contrast and self._agree_well(free) and not self._one_is_a_template(free)

    def _one_is_a_template(self, free: Trial) -> bool:
        """A mean of many heads has lost what sets one apart, so any head agrees with it nearly as with its own scan.

        So do two stripped brains that were smoothed.
        """
        if self.rules.is_small or self.trials.pair.fixed.hounsfield:
            return False
        if free.agreement.mean > constants.TEMPLATE_AGREEMENT:
            return False
        is_gentle = measurements.strain(free.pipeline.group.transform) < constants.TEMPLATE_STRAIN
        return is_gentle and (self.trials.both_are_stripped or self._noise_ratio > constants.TEMPLATE_QUIET)

    def _agree_well(self, trial: Trial) -> bool:
        """As only one patient's scans do. The edges of any two stripped brains agree, so those are left out."""
        agreement = trial.agreement.within if self.trials.has_blank else trial.agreement.mean
        return agreement > constants.ONE_PATIENT[self.measured.same_contrast]

    def _is_ct_with_another_modality(self) -> bool:
        """Such a pair is nearly always one patient's. A free field would draw its scalp onto its skull."""
        if not self.trials.one_is_ct or self.choices.same_subject is False or self.choices.same_contrast:
            return False
        return self.trials.rigid.agreement.polarity < constants.CT_POLARITY

    def _plainly_two_people(self, free: Trial) -> bool:
        """Small scans of one contrast that agree poorly even under a strong deformation. It spares the other trials."""
        is_clear = self.measured.same_contrast and free.agreement.polarity > constants.CLEAR_POLARITY
        if self.choices.same_subject or not (self.rules.is_small and is_clear):
            return False
        # One patient's PET agrees as poorly. So do a cone beam, and a slice, whose few voxels hold much noise.
        if self.rules.one_is_blurred or self.measured.blank or not self.rules.fixed.spans.all():
            return False
        strain = measurements.strain(free.pipeline.group.transform)
        self.trials.note(strain=round(strain, 3))
        return free.agreement.mean < constants.TWO_PEOPLE and strain > constants.STRONG_STRAIN

    def _two_people_in_two_contrasts(self, free: Trial) -> bool:
        """Their edges agree poorly under every trial, but whole tissues fall into place under the free one."""
        if self.choices.same_subject or self.measured.same_contrast or self.measured.blank:
            return False
        at_rigid, at_free = self.trials.rigid.agreement.mean, free.agreement.mean
        if at_free > max(at_rigid, constants.HOPELESS) and self._is_strained_as_two_people(free):
            return self._information_gain(free) > constants.SLIGHT_INFORMATION[False]
        if self.rules.one_is_blurred or at_rigid > constants.HOPELESS or at_free > constants.POOR_AGREEMENT:
            return False
        return self._information_gain(free) > constants.PLAIN_INFORMATION

    def _is_strained_as_two_people(self, free: Trial) -> bool:
        """Noise, or few voxels, would strain one patient's field as much."""
        if self.rules.is_small or self.measured.noise > constants.NOISY or self._agree_well(free):
            return False
        return measurements.strain(free.pipeline.group.transform) > constants.ONE_PATIENT_STRAIN

    def _is_one_patients_tracer_scan(self, free: Trial) -> bool:
        """A blurred scan in another contrast, such as a PET. A free field would draw its hot spots onto any edge."""
        if self.measured.same_contrast or self.measured.blank:
            return False
        if self.trials.rigid.agreement.polarity > constants.LINEAR_POLARITY:
            return False
        if self.rules.one_is_blurred and not self._agree_well(free):
            return self._information_gain(free) < constants.PLAIN_INFORMATION_IF_BLURRED
        # On fine voxels, it is its lack of noise that shows a scan to be blurred. A template lacks it too.
        is_blurred = self._noise_ratio > constants.BLURRED_QUIET
        return is_blurred and self._information_gain(free) < constants.SLIGHT_INFORMATION_IF_BLURRED

    @property
    def _noise_ratio(self) -> float:
        """The noisier scan's noise, over the other's."""
        quieter, noisier = sorted([self.trials.pair.fixed.noise, self.trials.pair.moving.noise])
        return noisier / max(quieter, _TINY)

    def _may_be_one_patient_obscured(self, free: Trial) -> bool:
        """Under noise, or across contrasts, even one patient's edges agree poorly. But they are nearly in place."""
        if self.rules.is_small or self.measured.blank or self._agree_well(free):
            return False
        same_contrast, is_noisy = self.measured.same_contrast, self.measured.noise > constants.NOISY
        if same_contrast and not (is_noisy and self.trials.rigid.agreement.polarity > constants.UNLIKE_POLARITY):
            return False
        if same_contrast and self.smooth.agreement.mean < constants.NEARLY_AS_WELL * free.agreement.mean:
            return False
        if measurements.strain(free.pipeline.group.transform) > self.rules.alike_strain:
            return False
        return self._information_gain(free) < constants.SLIGHT_INFORMATION[is_noisy]

    def _information_gain(self, free: Trial) -> float:
        return self.trials.information(free.pipeline) / max(self.trials.information(self.trials.rigid.pipeline), _TINY)

    def _does_as_well(self, smooth: Trial, free: Trial) -> bool:
        lead, same_contrast = free.agreement.lead_over(smooth.agreement), self.measured.same_contrast
        self.trials.note(free_lead=round(lead, 3))
        agree_well = bool(self.choices.same_subject) or self._agree_well(free)
        most_lead, least_share = constants.AS_WELL[same_contrast, agree_well]
        if lead > most_lead or smooth.agreement.mean < least_share * free.agreement.mean:
            return False
        if not same_contrast:
            if not agree_well or self.choices.same_subject:
                return True
            # Two people's heads can agree nearly as well in trials. Only one patient's improve with finer detail.
            return self.finer.agreement.mean > constants.ONE_PATIENT_FINISHED
        if not agree_well and self.measured.noise < constants.NOISY:  # nothing else would explain the poor agreement
            return False
        # Block matching passes over a ventricle that has contracted, as it does over a lesion.
        return self._unmatched(smooth) < constants.UNMATCHED

    def _unmatched(self, trial: Trial) -> float:
        unmatched = measurements.unmatched_share(trial.pipeline.group, self.rules.blob_spacing_mm)
        self.trials.note(unmatched=round(unmatched, 4))
        return unmatched
