"""The blocks that an average of models adds to the section on its kind of result."""

from sm_ei.base.average.results import Average
from sm_ei.reporting.document import Bullets, Picture, Section
from sm_ei.reporting.prose import Prose

_PROSE = Prose("averaging")


def add_weights(section: Section, average: Average) -> None:
    weights, inclusion = average.weights, average.inclusion_probabilities
    sentences = [_PROSE.best_model(len(weights), weights.idxmax(), weights.max())]
    if likely_terms := list(inclusion.index[inclusion > 0.5]):
        sentences.append(_PROSE.likely_terms(likely_terms))
    section.findings.append(Bullets(sentences))
    section.estimates.append(Picture.from_figure(average.plot_weights(), _PROSE.weights_caption()))
