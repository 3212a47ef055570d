"""PySODMetrics' scores, under this project's names."""

import warnings

import numpy as np
import py_sod_metrics as peer

warnings.simplefilter("ignore")
np.trapz = np.trapezoid  # PySODMetrics' MSIoU calls it by a name that NumPy has removed.

BINARY = {"with_dynamic": False, "with_adaptive": False, "with_binary": True}


class MultiScaleIoU(peer.MSIoU):
    """PySODMetrics sums the mask's edge pixels in float16, which is inexact above 2,048 and infinite above 65,504."""

    def get_edge(self, mask):
        return super().get_edge(mask).astype(np.float64)


def compute_scores(pairs):
    """Returns the default scores of each uint8 (prediction, mask). Curves run from threshold 0 up."""
    return [_compute_scores(*pair) for pair in pairs]


def compute_optional_scores(pairs):
    """Returns the size-invariant scores, multi-scale IoU and human correction effort of each (prediction, mask)."""
    return [_compute_optional_scores(*pair) for pair in pairs]


def _run_measures(measures, prediction, mask):
    results = {}
    for measure in measures:
        measure.step(prediction, mask)
        results |= measure.get_results()
    return results


def _compute_scores(prediction, mask):
    handlers = {"iou": peer.IOUHandler(**BINARY), "dice": peer.DICEHandler(**BINARY), "ber": peer.BERHandler(**BINARY)}
    adaptive = BINARY | {"with_adaptive": True}
    handlers |= {"precision": peer.PrecisionHandler(**adaptive), "recall": peer.RecallHandler(**adaptive)}
    measures = [peer.MAE(), peer.Smeasure(), peer.Fmeasure(), peer.Emeasure(), peer.WeightedFmeasure()]
    results = _run_measures([*measures, peer.FmeasureV2(handlers)], prediction, mask)
    curves = {"precision": results["pr"]["p"], "recall": results["pr"]["r"]}
    curves |= {"f_curve": results["fm"]["curve"], "e_curve": results["em"]["curve"]}
    return {
        "mae": results["mae"],
        "s_measure": results["sm"],
        "adaptive_f": results["fm"]["adp"],
        "adaptive_e": results["em"]["adp"],
        "weighted_f": results["wfm"],
        **{name: results[name]["binary"] for name in ("iou", "dice", "ber")},
        **{
            f"{kind}_{name}": results[name][kind] for kind in ("adaptive", "binary") for name in ("precision", "recall")
        },
        **{name: np.array(curve[::-1]) for name, curve in curves.items()},
    }


def _compute_optional_scores(prediction, mask):
    f_measure = peer.SizeInvarianceFmeasureV2({"si_f": peer.FmeasureHandler(with_dynamic=True, with_adaptive=False)})
    measures = [peer.SizeInvarianceMAE(), f_measure, MultiScaleIoU(**BINARY), peer.HumanCorrectionEffortMeasure()]
    results = _run_measures(measures, prediction, mask)
    [object_curves] = results["si_f"]["dynamic"]
    # PySODMetrics' size-invariant MAE is 0 / 0 if the objects' boxes cover the image.
    return ({} if np.isnan(results["si_mae"]) else {"si_mae": results["si_mae"]}) | {
        "si_max_f": object_curves.max(axis=1).mean(),
        "si_mean_f": object_curves.mean(),
        "multiscale_iou": results["binary"],
        "hce": results["hce"],
    }
