"""A proposal that is a product of other proposals, each over its own set of axes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.sampling.proposal import Proposal, ProposalSample


@dataclass(frozen=True, eq=False)
class BlockProposal:
    """Blocks of (axes, proposal), whose points all densities share. Other axes are set to 0."""

    blocks: Sequence[tuple[Mask, Proposal]]

    @property
    def dimension(self) -> int:
        return sum(proposal.dimension for _, proposal in self.blocks)

    def transform(self, rows: Ints, uniform: Array) -> ProposalSample:
        size = uniform.shape[1]
        location = np.zeros((len(self.blocks[0][0]), 1, size))
        log_volume = np.zeros((1, size))
        control = np.ones((1, size))
        start = 0
        for axes, proposal in self.blocks:
            sample = proposal.transform(rows, uniform[start : start + proposal.dimension])
            location[axes] = sample.location
            log_volume += sample.log_volume
            control = control * sample.control
            start += proposal.dimension
        return ProposalSample(location, log_volume, control)
