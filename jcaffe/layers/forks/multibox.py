"""Defines SSD's training loss."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter, PriorBoxParameter
from jcaffe.kernels.matching import largest, match, overlaps
from jcaffe.kernels.suppression import Suppression, best_of
from jcaffe.layers.base import Layer
from jcaffe.layers.call import Call
from jcaffe.layers.checks import positive
from jcaffe.layers.forks.ground_truth import GroundTruth
from jcaffe.layers.forks.loss import smooth_l1
from jcaffe.layers.forks.ssd import BoxCode, per_prior, priors_of
from jcaffe.layers.functions import refuse_nan
from jcaffe.layers.loss import Normalization, sigmoid_cross_entropy, softmax_cross_entropy
from jcaffe.layers.registry import layer
from jcaffe.padded import Padded


@dataclass(frozen=True)
class Mining:
    """The rule that picks the priors whose losses count."""

    kind: str  # MAX_NEGATIVE: all matches, and the worst of the others. HARD_EXAMPLE: the worst of all
    negatives_per_match: float
    negative_overlap: float  # from which a prior that has no match is not a negative either
    sample_size: int
    suppression: Suppression | None  # among the examples, by their losses
    candidates: int  # for that. -1 for all
    suppresses_priors: bool  # or else the predicted boxes

    def select(self, call: Call, losses: Array, counts: Array, boxes: Array) -> Array:
        """Marks up to `counts[i]` of the priors with the largest `losses[i]`. A loss of -inf marks no candidate."""
        if (suppression := self.suppression) is None:
            return largest(losses, counts)

        def survivors(losses: Array, boxes: Array) -> Array:
            best, candidates = best_of(losses, self.candidates)
            most = min(self.sample_size, len(best)) if self.kind == "HARD_EXAMPLE" else len(best)
            _, members, total = suppression(boxes[candidates].T[None], best[None], most, call.target)
            return jnp.zeros(len(losses), bool).at[candidates[members]].max(jnp.arange(most) < total)

        return largest(jnp.where(jax.vmap(survivors)(losses, boxes), losses, -jnp.inf), counts)


@layer("MultiBoxLoss")
@dataclass(frozen=True)
class MultiBoxLoss(Layer):
    """Computes SSD's loss.
    It matches prior boxes with the true boxes, and sums the losses of their offsets and class scores.

    Its bottoms are the offsets, the scores, the priors and the true boxes. As in the fork, an image with no box adds
    nothing if negatives are mined.
    """

    classes: int
    background: int
    code: BoxCode
    shares_boxes: bool
    threshold: float | None  # None if each true box gets only one prior
    matches_priors: bool  # or else the predicted boxes
    ignores_crossing: bool  # boxes that cross the image's edge are matched with nothing
    uses_difficult: bool
    mining: Mining | None
    is_smooth: bool  # or else the offsets' loss is L2
    is_logistic: bool  # or else the scores' loss is the softmax's
    is_agnostic: bool  # all objects have one label
    learns_inside: bool  # a side that lies outside the image has no loss
    weights: tuple[float, float]  # of the offsets' loss and the scores'
    normalization: str

    bottom_count = 4
    is_loss = True
    takes_padded = True

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param, nms = spec.multibox_loss_param, spec.multibox_loss_param.nms_param
        classes, kind = positive(param.num_classes, "num_classes"), param.MiningType.Name(param.mining_type)
        if param.HasField("do_neg_mining") and param.do_neg_mining != (kind != "NONE"):
            raise DefinitionError(f"its do_neg_mining disagrees with its mining_type, {kind}. Give only mining_type.")
        if not param.share_location and (kind != "NONE" or not param.use_prior_for_matching):
            raise DefinitionError("with share_location: false it needs mining_type: NONE and use_prior_for_matching.")
        if param.background_label_id + param.map_object_to_agnostic >= classes:
            raise DefinitionError(
                f"its background_label_id, {param.background_label_id}, leaves no label among {classes}."
            )
        mining = Mining(
            kind,
            param.neg_pos_ratio,
            param.neg_overlap,
            positive(param.sample_size, "sample_size"),
            Suppression(nms.nms_threshold) if param.HasField("nms_param") and nms.nms_threshold > 0 else None,
            nms.top_k,
            param.use_prior_for_nms,
        )
        learns_offsets, learns_scores = spec.propagate_down[:2] or (True, True)  # the fork leaves the others' terms out
        return cls(
            classes,
            param.background_label_id,
            BoxCode(PriorBoxParameter.CodeType.Name(param.code_type), not param.encode_variance_in_target),
            param.share_location,
            param.overlap_threshold if param.match_type == param.PER_PREDICTION else None,
            param.use_prior_for_matching,
            param.ignore_cross_boundary_bbox,
            param.use_difficult_gt,
            None if kind == "NONE" else mining,
            param.loc_loss_type == param.SMOOTH_L1,
            param.conf_loss_type == param.LOGISTIC,
            param.map_object_to_agnostic,
            param.bp_inside,
            (param.loc_weight * learns_offsets, float(learns_scores)),
            Normalization.parse(spec.loss_param).mode,
        )

    def forward(self, call: Call, offsets: Any, scores: Any, priors: Any, labels: Array | Padded) -> Array:
        anchors, variances = lax.stop_gradient(priors_of(priors, 2))[:, None]
        batch, count = len(offsets), anchors.shape[1]
        offsets = per_prior(offsets, "offsets", batch, count, 4 if self.shares_boxes else 4 * self.classes)
        scores = per_prior(scores, "scores", batch, count, self.classes)
        refuse_nan(call, "its priors", anchors)
        truth = GroundTruth.of(call, labels, 2**24 if self.is_agnostic else self.classes, self.background, batch)
        real = truth.real & (self.uses_difficult | ~truth.difficult)
        predicted = self.code.decode(anchors, variances, lax.stop_gradient(offsets[..., :4]))

        candidates = anchors if self.matches_priors else predicted
        outside = (candidates < 0) | (candidates > 1)
        is_allowed = ~outside.any(2) | (not self.ignores_crossing)
        own = (lambda x: x) if self.matches_priors else (lambda x: x[truth.images])
        overlap = jnp.where(real[:, None] & own(is_allowed), overlaps(truth.boxes[:, None], own(candidates)), 0)
        rows, best = match(overlap, truth.images, batch, self.threshold)
        is_matched, found = rows >= 0, truth.labels[rows]

        if not self.shares_boxes:
            offsets = jnp.take_along_axis(offsets.reshape(batch, count, -1, 4), found[..., None, None], 2)[:, :, 0]
        errors = offsets - self.code.encode(
            anchors, variances, jnp.where(is_matched[..., None], truth.boxes[rows], anchors)
        )
        errors = jnp.where(is_matched[..., None] & ~(outside & self.learns_inside), errors, 0)
        if not self.code.uses_variances:  # the fork divides by them here, and leaves that out of the gradient
            errors += lax.stop_gradient(errors / variances - errors)
        offset_losses = (smooth_l1(errors) if self.is_smooth else errors * errors / 2).sum(2)
        score_losses = self._score_losses(scores, is_matched, found)

        counts = jnp.ones_like(is_matched)  # whether a prior's losses count
        if mining := self.mining:
            if mining.kind == "MAX_NEGATIVE":
                is_eligible = ~is_matched & is_allowed & (best < mining.negative_overlap)
                wanted, losses = (
                    (is_matched.sum(1, dtype=jnp.float32) * mining.negatives_per_match).astype(jnp.int32),
                    score_losses,
                )
            else:
                is_eligible, losses = counts, score_losses + offset_losses
                wanted = jnp.zeros(batch, jnp.int32).at[truth.images].max(real * mining.sample_size)
            boxes = jnp.broadcast_to(anchors, predicted.shape) if mining.suppresses_priors else predicted
            chosen = mining.select(call, jnp.where(is_eligible, lax.stop_gradient(losses), -jnp.inf), wanted, boxes)
            counts = (chosen & is_allowed) | (is_matched & (mining.kind == "MAX_NEGATIVE"))

        losses = self.weights[0] * offset_losses + self.weights[1] * score_losses
        divisor = {"VALID": (counts & is_matched).sum(), "FULL": batch * count, "BATCH_SIZE": batch, "NONE": 1}
        # A NaN is never the worst example, but must not hide.
        return jnp.where(counts | jnp.isnan(losses), losses, 0).sum() / jnp.maximum(divisor[self.normalization], 1)

    def _score_losses(self, scores: Array, is_matched: Array, labels: Array) -> Array:
        """Returns the loss of each prior's scores, as (images, priors)."""
        labels = jnp.where(is_matched, self.background + 1 if self.is_agnostic else labels, self.background)
        marks = labels[..., None] == jnp.arange(self.classes)[None, None]
        if not self.is_logistic:
            return softmax_cross_entropy(jnp.where(marks, jax.nn.log_softmax(scores), 0).sum(2))
        # With no mining, the fork wants no class at all of a prior that has no match.
        return sigmoid_cross_entropy(scores, marks & (is_matched[..., None] | bool(self.mining))).sum(2)
