"""The contextual model: the ecological association, of which only a share is individual.

``estimator.ContextualEstimator`` runs these steps. docs/methods.md has their formulas.

1. Association (``association``): a multinomial logit regression of each unit's outcome shares on its
   group shares. ``params``, predictions and the marginal likelihood come from this full fit.
2. Tempered fit (``association``): the same regression with its likelihood raised to a power below 1,
   since confounding does not average out over units. The tables come from this fit alone.
3. Endpoint rates (``endpoint_rates``): each unit's rates if none of the association is individual
   (the neighbourhood rates t), and if all of it is (the classical rates q, from the tempered fit).
4. Individual share and confounding (``prior``, ``latent``): the share s and the confounding factors E
   are drawn from priors, which the margins scale but never update. The estimation error G is drawn
   from the tempered fit's normal approximation.
5. Raking (``unit_tables``): a unit's table is (s q G + (1 − s) t) E U raked to its margins, where U is
   the unit's Dirichlet noise.
6. Surveys, if any: the draws of the summed table are updated (``survey_update``), and the units' tables
   are tilted to add up to them (``survey_tables``). ``survey_check`` compares the two sources.
7. Mixture (``estimator``): with covariates, half of the draws come from steps 1 to 6 without them,
   unless ``confounders=True``.

``regions`` adds random effects to steps 1 and 2, and ``strata`` speeds up sums over many units.
"""
