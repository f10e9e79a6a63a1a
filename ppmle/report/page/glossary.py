"""The technical terms of the pages. Each is explained under the block where it first appears."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ppmle.report.page.blocks import (
    CODE_SPAN,
    Block,
    Bullets,
    Callout,
    Code,
    Facts,
    Omitted,
    Paragraph,
    Plot,
    Table,
)


class Term(NamedTuple):
    name: str
    pattern: str  # a regular expression for its uses, as whole words
    meaning: str


# fmt: off
TERMS = (
    Term("Confidence interval", r"[Cc]onfidence intervals?",
         "A range of values that agree with the data. Ranges made this way contain the true value "
         "in the stated share of repeated studies, if the model is right."),
    Term("Credible interval", r"[Cc]redible intervals?",
         "A range that holds the true value with the stated probability, given the model, the "
         "data and the priors."),
    Term("MLE", r"MLEs?|[Mm]aximum.likelihood",
         "The maximum-likelihood estimate, which is the value under which the observed data "
         "are most probable. It ignores the priors."),
    Term("Likelihood", r"(?<!aximum.)(?:[Ll]og-)?[Ll]ikelihood(?!-ratio)",
         "How probable the observed data are under given values of the parameters. The "
         "log-likelihood is its logarithm."),
    Term("Standard error (SE)", r"SEs?|[Ss]tandard errors?",
         "How much an estimate would vary from one data set to the next."),
    Term("Residual", r"[Rr]esiduals?",
         "How far an observation lies from what the model expects, on a scale where 19 in 20 "
         "should be between -2 and 2."),
    Term("Cook's distance", r"Cook's distance",
         "How far one observation moves all the estimates together. Near 1 is a lot."),
    Term("Censored", r"[Cc]ensor(?:ed|ing)",
         "Known only to lie beyond a limit, as is the lifetime of someone who is still alive."),
    Term("Prior", r"[Pp]riors?",
         "What the model assumes about a parameter before it sees the data."),
    Term("Posterior", r"[Pp]osteriors?",
         "What is known about a parameter from the priors and the data together. It is summarised "
         "by random draws from it."),
    Term("MAP", r"MAP", "The most probable value, given both the data and the priors."),
    Term("Normal approximation", r"[Nn]ormal (?:approximations?|theory)",
         "Treating an estimate's error as a symmetric bell curve, which becomes accurate as the "
         "data grow."),
    Term("Wald interval", r"Wald",
         "The usual interval, which is the estimate plus or minus a multiple of its standard "
         "error, 1.96 for 95%."),
    Term("Profile", r"[Pp]rofiles?",
         "The best fit that is left when one parameter is held at each value in turn. The profile "
         "interval holds the values whose fit is not much worse than the best."),
    Term("r*", r"r\*",
         "An interval that follows how the fit worsens on each side of the estimate, and is "
         "corrected for the size of the sample."),
    Term("Signed root", r"[Ss]igned.roots?",
         "How much worse than the best a value fits, on the scale of a z-score."),
    Term("Median-unbiased", r"[Mm]edian-unbiased",
         "Corrected so that it is too high as often as it is too low."),
    Term("Sandwich", r"[Ss]andwich",
         "A standard error from the data's own scatter, which stays valid if the model has the "
         "spread wrong."),
    Term("Bootstrap", r"[Bb]ootstrap",
         "Refitting the model to many simulated or resampled data sets, to see how results vary."),
    Term("Gaussian at the mode", r"Gaussian at the mode|Laplace approximation",
         "A bell curve matched to the posterior at its peak. Also called Laplace's approximation."),
    Term("Nested approximation", r"[Nn]ested approximation",
         "The posterior by numerical integration, with no Markov chains."),
    Term("Pareto k", r"Pareto k",
         "A check on reweighted draws. Above 0.7, a few draws decide the result, and it is not "
         "reliable."),
    Term("R-hat", r"R-hat",
         "Compares the sampler's independent runs, or chains. Up to 1.01, they agree."),
    Term("ESS", r"ESS",
         "Effective sample size, or how many independent draws the sampler's draws are worth, in "
         "the middle (bulk) or at the ends (tail). 400 is enough."),
    Term("Divergence", r"(?<!KL )[Dd]ivergences?",
         "A step at which the sampler lost its way. Even a few can mean that it missed a region."),
    Term("Monte Carlo error", r"Monte Carlo errors?",
         "The part of a figure that is due to using a finite number of random draws."),
    Term("AIC and BIC", r"[AB]IC",
         "Scores for choosing between models of the same data: misfit plus a penalty for each "
         "parameter. Lower is better."),
    Term("LOO", r"LOO",
         "Leave-one-out cross-validation, or how well each observation is predicted from the "
         "others. Its elpd is higher for a better model. LOOIC is -2 times that, like AIC."),
    Term("Likelihood-ratio (LR) test", r"LR|[Ll]ikelihood-ratio",
         "Judges a hypothesis by how much worse the best fit becomes when it is imposed."),
    Term("Information-matrix test", r"[Ii]nformation-matrix test",
         "Checks whether the data scatter as the model says that they should."),
    Term("p-value", r"p-values?",
         "How often chance alone would give a result at least this extreme, if the hypothesis "
         "were true."),
    Term("Random effects", r"(?:[Rr]andom|[Gg]roup) effects?",
         "Values of their own for groups or time points, taken to come from one distribution."),
    Term("Shrinkage", r"[Ss]hrinkage|[Ss]hr[iu]nk(?:s|en|ing)?",
         "Pulling many noisy estimates towards a common value, which can lower their total error."),
    Term("James-Stein", r"James-Stein",
         "Shrinks every estimate by one factor, which the data choose."),
    Term("Empirical Bayes", r"[Ee]mp(?:irical|\.) Bayes",
         "Shrinks each estimate under a prior that is itself estimated from the data."),
    Term("Point-normal Bayes", r"[Pp]oint-normal",
         "Empirical Bayes that expects many of the true values to be exactly zero."),
    Term("Adaptive shrinkage", r"[Aa]daptive shrinkage",
         "Empirical Bayes that learns how large the true values tend to be."),
    Term("Thresholding", r"(?:[Ss]oft|[Hh]ard) threshold(?:ing)?",
         "Sets small estimates to zero. The soft kind also pulls the others in by a fixed amount."),
    Term("NPMLE Bayes", r"NPMLE", "Empirical Bayes with a prior of any shape."),
    Term("Risk", r"[Rr]isks?(?! ratio| difference)",
         "An estimator's squared error, summed over the estimates and averaged over data sets."),
    Term("SURE", r"SURE",
         "Stein's unbiased estimate of the total squared error to expect, worked out without "
         "knowing the true values."),
    Term("KL divergence", r"KL",
         "How much less probable a wrong value makes the data than the true one does, on average "
         "and on the scale of the log-likelihood."),
    Term("Cramer-Rao bound", r"Cramer-Rao",
         "The least spread that any unbiased estimate can have with this much data."),
    Term("RMSE", r"RMSE", "Root mean squared error: the typical distance from the true value."),
    Term("Coverage", r"[Cc]overage",
         "The share of simulated data sets in which an interval contains the true value."),
)
# fmt: on


@dataclass
class Glossary:
    """The terms that one page has used so far."""

    used: list[Term] = field(default_factory=list)

    def after_each(self, blocks: Sequence[Block]) -> list[list[Term]]:
        """The terms to explain after each block. None parts a list from its lead-in."""
        found = [self._new_terms(block) for block in blocks]
        for i, block in enumerate(blocks[1:], 1):
            if isinstance(block, Bullets | Code):
                found[i - 1], found[i] = [], found[i - 1] + found[i]
        return found

    def _new_terms(self, block: Block) -> list[Term]:
        """Those that `block` is the first to use, in its own order."""
        text = " | ".join(_prose(block))
        uses = {
            term: re.search(rf"(?<![\w\[])(?:{term.pattern})(?![\w\]])", text)
            for term in TERMS
            if term not in self.used
        }
        starts = {term: use.start() for term, use in uses.items() if use}
        new = sorted(starts, key=starts.__getitem__)
        self.used += new
        return new


def _prose(block: Block) -> list[str]:
    """The words that are ppmle's own."""
    match block:
        case Paragraph(quoted=False):
            return [CODE_SPAN.sub("", block.text) if block.code_spans else block.text]
        case Callout():
            return [block.title, block.text]
        case Bullets():
            return list(block.items)
        case Facts():
            return list(block.values)
        case Table():
            cells = map(str, block.cells.head(20).to_numpy().ravel())
            return [block.title, *map(str, block.cells.columns), *cells, block.footnote]
        case Plot():
            legend = (text.get_text() for one in block.figure.legends for text in one.get_texts())
            return [block.title, block.caption, *legend]
        case Omitted():
            return [block.what, block.reason]
    return []
