"""The change of variables under which NUTS samples the hierarchical posterior, with its derivation.

The model
---------
φ holds the group's sites (means, effects, SDs, any partial correlations, and shared parameters), each on its
linked scale, such as log σ. Participant i has non-centred effects εᵢ, which give their linked parameters

    ηᵢ = locᵢ(φ) + scale(φ)ᵀ εᵢ,

as in μ + σ εᵢ; see `HierarchicalModel.affine`. Their log-likelihood is ℓᵢ(ηᵢ). The posterior is

    log π(φ, ε) = log p(φ) + ∑ᵢ [log p(εᵢ) + ℓᵢ(ηᵢ)] + constant.

As in Stan, the priors include the Jacobians of the constraints (`Site.log_density`). p(εᵢ) is N(0, I), except
that a parameter without pooling has its own prior, standardised to about that.

Sampling εᵢ leaves a funnel where a participant's data are strong, and sampling ηᵢ leaves one where they are
weak (Papaspiliopoulos, Roberts & Sköld 2007; Betancourt & Girolami 2015). Both can hold in one participant.
So NUTS moves z = (z₀, z₁, …, z_N), and a transport map (Parno & Marzouk 2018) gives (φ, ε) = T(z). Like
Kleppe's (2019) dynamic rescaling, T standardises each εᵢ by an approximation of its posterior given φ.

The map, from z to the sites
----------------------------
1. Affine, for the group (`TransportMap`). With a fitted vector m and matrix L,

       v = m + L z₀,                            log J₁ = log |det L|.

2. Softplus, for each random-effect SD σ (`SoftplusTransform`). Other elements have φ = v. With a knee κ,

       φ = log σ = κ + log softplus(v − κ),     log J₂ = ∑ [log sigmoid(v − κ) − log softplus(v − κ)].

3. Triangular, for each participant given φ (`ConditionalMap`). Replace ℓᵢ by a quadratic in some coordinates
   ψ (`GaussianSurrogate`), ℓ̃(ψ) = hᵀψ − ½ ψᵀΛψ. If ψ = a + Bᵀε, then N(ε; 0, I) exp ℓ̃(ψ) is a Gaussian with

       precision P = I + B Λ Bᵀ,    information b = B (h − Λ a),    mean P⁻¹ b.

   Gaussian elimination turns [P | b] into an upper-triangular [R | r], whose row j is the conditional
   distribution of εⱼ given the later elements. So, from the last element to the first,

       εⱼ = (rⱼ − ∑ₖ Rⱼₖ εₖ) / Rⱼⱼ + zⱼ / √Rⱼⱼ  over k > j,     log J₃ = −½ ∑ⱼ log Rⱼⱼ.

   For one parameter with ψ = η = μ + σ ε, this is ε = σ (h − Λμ) / (1 + σ²Λ) + z / √(1 + σ²Λ). Weak data
   (σ²Λ → 0) give ε = z, the non-centred form. Strong data (σ²Λ → ∞) give η = h/Λ + z/√Λ, the centred form.

   In general ψ is not η, because choices determine products such as bonus × inverse temperature × √variance
   better than their factors. ψ = η ⊙ c(η), with the multipliers c of `ProductReparam`. A parameter is
   *multiplied* if its c is not 1, and otherwise *plain*. c depends only on plain ones with a bounded
   support. No multiplied element of ε loads on those, since they come first in the Cholesky factor of a
   correlated population. ψ is not affine in ε, so the step has two blocks, whose log Jacobians add:

   a. The plain elements of ε come from their marginal, with ψ linearised at a point that depends on φ.
   b. Those fix c, so that ψ is exactly affine in the multiplied elements, which come from their conditional.

4. The sites follow from (φ, ε) by the model's own transforms (`ReparameterizedPosterior.constrain`).

Why the target is exact
-----------------------
φ depends on z₀ alone, and εᵢ on z₀ and zᵢ alone. With εᵢ in `elimination_order`, element j depends on zⱼ
and the later elements. So ∂(φ, ε)/∂z is block triangular, and its determinant is J₁ J₂ ∏ᵢ J₃ᵢ: the way in
which P and b vary with φ, or with the plain block, lies off the diagonal. Since Λ is positive semi-definite,
Rⱼⱼ ≥ 1, and T is a smooth bijection for any m, invertible L, κ, h and Λ. NUTS is given the potential

    U(z) = −log π(T(z)) − log J₂ − ∑ᵢ log J₃ᵢ,

with the true ℓᵢ in π, so T(z) has the distribution π. The surrogate, the products and the linearisation only
choose T, and ψ needs no Jacobian, as no density is written in it. T is fixed once the warm-up ends. U omits
constants that are common to all maps, and log J₁, which matters only where two maps are compared.

Conventions
-----------
In the code, φ is `group`, ε is `noncentered` and η is `linked`. Participants are on the last axis, where they
fill a CPU's vector registers. A position is z₀, and then the flattened local × participants array of the zᵢ.
"""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from kfjax.bayes.model.hierarchical_model import HierarchicalModel
from kfjax.population.sites import Site

Position = Float[Array, " coordinates"]
Local = Float[Array, "local participants"]  # ε or z, of every participant
PerParticipant = Float[Array, " participants"]

MAX_PARTICIPANT_MODES = 8
FAR_KNEE = 20.0  # a knee this far above log σ makes the softplus transform the identity


class SoftplusTransform(NamedTuple):
    """Step 2: σ = exp(κ) softplus(v − κ), which is exp(v) far below the knee κ, and linear in v far above it.

    Where the data allow σ ≈ 0, log σ has a long lower tail and a short, steep upper one, and a step size that
    suits the first diverges in the second. The transform stretches the upper tail. If a prior bounds σ on
    both sides, its linked value takes the place of log σ.
    """

    knee: Float[np.ndarray, " sigmas"]

    def forward(self, v: Any) -> tuple[Any, Any]:
        """log σ and log (d log σ / dv), for NumPy or JAX arrays."""
        xp = v.__array_namespace__()
        log_softplus = xp.log(xp.logaddexp(0, v - self.knee))
        return self.knee + log_softplus, -xp.logaddexp(0, self.knee - v) - log_softplus

    def inverse(self, log_sd: np.ndarray) -> np.ndarray:
        softplus = np.exp(log_sd - self.knee)
        return self.knee + softplus + np.log(-np.expm1(-softplus))


class GaussianSurrogate(NamedTuple):
    """Each participant's approximate log-likelihood, hᵀψ − ½ ψᵀΛψ. `surrogate.py` fits it.

    Attributes:
        precision: Λ, which is positive semi-definite.
        information: h.
        expansion_point: The mean ψ of the points that it was fitted to, near which step 3a linearises.
        trust_radius: How far from there step 3a may linearise. It is 0 for multiplied parameters.
    """

    precision: Float[np.ndarray, "parameters parameters participants"]
    information: Float[np.ndarray, "parameters participants"]
    expansion_point: Float[np.ndarray, "parameters participants"]
    trust_radius: Float[np.ndarray, "parameters participants"]

    @classmethod
    def flat(cls, joint: HierarchicalModel) -> "GaussianSurrogate":
        """A constant, under which step 3 is the non-centred form: ε is z, up to `elimination_order`."""
        shape = len(joint.names), joint.likelihood.n_participants
        return cls(np.zeros((len(joint.names), *shape)), np.zeros(shape), np.zeros(shape), np.zeros(shape))


class TransportMap(NamedTuple):
    """The fitted numbers that define T. With z ~ N(0, I), it is also an approximation of the posterior.

    Attributes:
        loc: m of step 1.
        scale_matrix: L of step 1, which need not be triangular.
        softplus: Step 2.
        surrogate: That of step 3.
        mode_surrogates: One for each of a participant's `MAX_PARTICIPANT_MODES` slots, stacked on a first
            axis. Someone with fewer modes has repeats. They are no part of T, and serve the proposals of
            `mode_jump.jump_participants`.
    """

    loc: Float[np.ndarray, " group"]
    scale_matrix: Float[np.ndarray, "group group"]
    softplus: SoftplusTransform
    surrogate: GaussianSurrogate
    mode_surrogates: GaussianSurrogate

    @classmethod
    def initial(cls, joint: HierarchicalModel) -> "TransportMap":
        """The non-centred form, with the group at its prior means, and its prior SDs divided by √N."""

        def pack(field: str) -> np.ndarray:
            arrays = [np.broadcast_to(getattr(site, field), site.shape).ravel() for site in joint.group_sites]
            return np.concatenate([np.zeros(0), *arrays])

        loc, flat = pack("loc"), GaussianSurrogate.flat(joint)
        return cls(
            loc=loc,
            scale_matrix=np.diag(pack("scale")) / np.sqrt(joint.likelihood.n_participants),
            softplus=SoftplusTransform(loc[joint.sigma_indices] + FAR_KNEE),
            surrogate=flat,
            mode_surrogates=jax.tree.map(lambda array: np.stack([array] * MAX_PARTICIPANT_MODES), flat),
        )

    @property
    def n_group(self) -> int:
        """The length of z₀."""
        return len(self.loc)

    def group_forward(self, sigmas: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Steps 1 and 2 in NumPy: φ and log J₂ for rows of positions. `sigmas` indexes the SDs in φ."""
        group = self.loc + positions[:, : self.n_group] @ self.scale_matrix.T
        group[:, sigmas], log_derivatives = self.softplus.forward(group[:, sigmas])
        return group, log_derivatives.sum(axis=1)

    def group_inverse(self, sigmas: np.ndarray, group: np.ndarray) -> np.ndarray:
        """z₀ for rows of φ."""
        v = group.copy()
        v[:, sigmas] = self.softplus.inverse(group[:, sigmas])
        return np.linalg.solve(self.scale_matrix, (v - self.loc).T).T


class _Row(NamedTuple):
    """Row j of [R | r]: the Gaussian of εⱼ given the later elements, in information form."""

    entries: Float[Array, "columns participants"]  # from the diagonal on

    @property
    def diagonal(self) -> PerParticipant:
        """Rⱼⱼ, the conditional precision."""
        return self.entries[0]

    @property
    def off_diagonal(self) -> Float[Array, "later participants"]:
        """Rⱼₖ for k > j."""
        return self.entries[1:-1]

    @property
    def precision(self) -> Float[Array, "columns-1 participants"]:
        """Rⱼₖ for k ≥ j."""
        return self.entries[:-1]

    @property
    def information(self) -> PerParticipant:
        """rⱼ."""
        return self.entries[-1]


class ConditionalMap(NamedTuple):
    """Step 3: the map between zᵢ and εᵢ given φ, for all participants at once, in NumPy or JAX.

    Attributes:
        loc, scale: η = loc + scaleᵀ ε, at this φ.
    """

    joint: HierarchicalModel
    surrogate: GaussianSurrogate
    loc: Any  # parameters × participants
    scale: Any  # local × parameters

    def forward(self, z: Local) -> tuple[Local, PerParticipant]:
        """ε and log J₃."""
        n_multiplied = self._is_multiplied.sum()
        plain, log_j_plain = _back_substitute(self._plain_marginal(), z[n_multiplied:])
        multiplied, log_j_multiplied = _back_substitute(self._multiplied_conditional(plain), z[:n_multiplied])
        noncentered = _concatenate([multiplied, plain])[np.argsort(elimination_order(self.joint))]
        return noncentered, log_j_plain + log_j_multiplied

    def inverse(self, noncentered: Local) -> tuple[Local, PerParticipant]:
        """z, and the log J₃ of `forward` there."""
        multiplied, plain = noncentered[self._is_multiplied], noncentered[~self._is_multiplied]
        z_multiplied, log_j_multiplied = _standardize(self._multiplied_conditional(plain), multiplied)
        z_plain, log_j_plain = _standardize(self._plain_marginal(), plain)
        return _concatenate([z_multiplied, z_plain]), log_j_plain + log_j_multiplied

    def linked(self, noncentered: Local) -> Float[Array, "parameters participants"]:
        """η = loc + scaleᵀ ε."""
        return self.loc + _matvec(self.scale.T[..., None], noncentered)

    @property
    def _is_multiplied(self) -> np.ndarray:
        """Which elements of ε belong to multiplied parameters."""
        return self.joint.is_multiplied

    def _plain_marginal(self) -> list[_Row]:
        """Step 3a.

        A small σ pulls a participant away from the surrogate's expansion point, where the linearisation is
        then poor. So ψ is linearised again at the marginal's mean, which is one Gauss–Newton step. That step
        is clipped smoothly to the trust radius, so that T stays differentiable.
        """
        point, radius = self.surrogate.expansion_point, self.surrogate.trust_radius
        marginal = self._linearized_marginal(point)
        if not self._is_multiplied.any():
            return marginal
        zeros = self.loc.__array_namespace__().zeros((len(marginal), self.joint.likelihood.n_participants))
        mean, _ = _back_substitute(marginal, zeros)
        # η = ψ for the plain parameters, and their radius of 0 discards the others' steps.
        step = self._loc_given(mean) - point
        return self._linearized_marginal(point + step * radius / (radius**2 + step**2 + 1e-12) ** 0.5)

    def _linearized_marginal(self, products: Any) -> list[_Row]:
        """The plain elements' rows, with ψ ≈ ψ₀ + D (η − η₀) around ψ₀ = `products`, where D = ∂ψ/∂η.

        So a = ψ₀ + D (loc − η₀) and Bᵀ = D scaleᵀ. Eliminating the multiplied elements integrates them out.
        """
        reparam = self.joint.product_reparam
        linked = reparam.inverse(products)
        a = products + reparam.jvp(linked, (self.loc - linked)[None])[0]
        B = reparam.jvp(linked, self.scale[elimination_order(self.joint)][..., None])
        return _eliminate(_information_form(self.surrogate, a, B))[self._is_multiplied.sum() :]

    def _multiplied_conditional(self, plain: Local) -> list[_Row]:
        """Step 3b. Given the `plain` elements, ψ = c ⊙ (loc + scaleᵀ ε) with a known c."""
        if not self._is_multiplied.any():
            return []
        loc = self._loc_given(plain)
        multipliers = self.joint.product_reparam.multipliers(loc)
        B = self.scale[self._is_multiplied][..., None] * multipliers[None]
        return _eliminate(_information_form(self.surrogate, loc * multipliers, B))

    def _loc_given(self, plain: Local) -> Any:
        """η with these plain elements of ε, and the multiplied ones at 0."""
        return self.loc + _matvec(self.scale[~self._is_multiplied].T[..., None], plain)


def elimination_order(joint: HierarchicalModel) -> np.ndarray:
    """The element of εᵢ that each element of zᵢ stands for: the multiplied ones, and then the plain."""
    return np.argsort(~joint.is_multiplied, kind="stable")


def _information_form(surrogate: GaussianSurrogate, a: Any, B: Any) -> Any:
    """The augmented matrix [P | b] = [I + B Λ Bᵀ | B (h − Λ a)]."""
    information = _matvec(B, surrogate.information - _matvec(surrogate.precision, a))
    B_precision = (B[:, None] * surrogate.precision[None]).sum(axis=2)
    precision = np.eye(len(B))[..., None] + (B_precision[:, None] * B[None]).sum(axis=2)
    return _concatenate([precision, information[:, None]], axis=1)


def _eliminate(augmented: Any) -> list[_Row]:
    """[R | r] from [P | b]. Each pass takes a Schur complement, which integrates out the first element.

    This is P = LDLᵀ with R = DLᵀ, unrolled so that each operation is elementwise over participants.
    """
    rows = []
    for _ in range(len(augmented)):
        pivot = augmented[0]
        rows.append(_Row(pivot))
        augmented = augmented[1:, 1:] - augmented[1:, :1] * (pivot[1:] / pivot[:1])[None]
    return rows


def _back_substitute(rows: list[_Row], z: Local) -> tuple[Local, PerParticipant]:
    """εⱼ = (rⱼ − ∑ₖ Rⱼₖ εₖ) / Rⱼⱼ + zⱼ / √Rⱼⱼ from the last j to the first, and the log Jacobian."""
    later = z[:0]
    for j, row in reversed(list(enumerate(rows))):
        mean = (row.information - (row.off_diagonal * later).sum(axis=0)) / row.diagonal
        later = _concatenate([(mean + z[j] / row.diagonal**0.5)[None], later])
    return later, _log_jacobian(rows)


def _standardize(rows: list[_Row], noncentered: Local) -> tuple[Local, PerParticipant]:
    """The inverse of `_back_substitute`, zⱼ = (R ε − r)ⱼ / √Rⱼⱼ, with the same log Jacobian."""
    z = [
        ((row.precision * noncentered[j:]).sum(axis=0) - row.information)[None] / row.diagonal[None] ** 0.5
        for j, row in enumerate(rows)
    ]
    return _concatenate([noncentered[:0], *z]), _log_jacobian(rows)


def _log_jacobian(rows: list[_Row]) -> Any:
    """−½ ∑ⱼ log Rⱼⱼ."""
    return -sum(row.entries.__array_namespace__().log(row.diagonal) for row in rows) / 2


def _matvec(matrix: Any, vector: Any) -> Any:
    """A matrix–vector product for each participant."""
    return (matrix * vector[None]).sum(axis=1)


def _concatenate(arrays: list[Any], axis: int = 0) -> Any:
    return arrays[-1].__array_namespace__().concatenate(arrays, axis=axis)


class Point(NamedTuple):
    """T(z), and what follows from it."""

    sites: dict[str, Array]  # every site, on its linked scale
    linked: Float[Array, "parameters participants"]
    noncentered: Local
    log_jacobian: Scalar  # log J₂ + ∑ᵢ log J₃ᵢ


class ReparameterizedPosterior(eqx.Module):
    """The posterior as a density of z, which is the target of NUTS."""

    joint: HierarchicalModel
    transport: TransportMap

    def potential(self, position: Position) -> Scalar:
        """U(z)."""
        point = self.forward(position)
        return -self.log_prior(point) - self.log_likelihoods(point.linked).sum()

    def forward(self, position: Position) -> Point:
        """Steps 1 to 3."""
        sites, log_j_group = self.group_forward(position)
        conditional = self.conditional_map(sites)
        if not self.joint.local_sites:  # complete pooling: ε is empty
            return Point(sites, conditional.loc, conditional.loc[:0], log_j_group)
        noncentered, log_j_local = conditional.forward(self.local_part(position))
        sites |= self.unpack_local(noncentered)
        return Point(sites, conditional.linked(noncentered), noncentered, log_j_group + log_j_local.sum())

    def group_forward(self, position: Position) -> tuple[dict[str, Array], Scalar]:
        """Steps 1 and 2: φ by site, and log J₂."""
        transport, sigmas = self.transport, self.joint.sigma_indices
        v = jnp.asarray(transport.loc + transport.scale_matrix @ position[: transport.n_group])
        log_sds, log_derivatives = transport.softplus.forward(v[sigmas])
        return _unpack(self.joint.group_sites, v.at[sigmas].set(log_sds)), log_derivatives.sum()

    def conditional_map(self, group: dict[str, Array]) -> ConditionalMap:
        """Step 3, given φ by site."""
        return ConditionalMap(self.joint, self.transport.surrogate, *self.joint.affine(group))

    def local_part(self, position: Position) -> Local:
        return position[self.transport.n_group :].reshape(-1, self.joint.likelihood.n_participants)

    def with_local_part(self, position: Position, z: Local) -> Position:
        return jnp.concatenate([position[: self.transport.n_group], z.ravel()])

    def unpack_local(self, noncentered: Local) -> dict[str, Array]:
        """The participants' linked sites: ε itself, or a fixed affine map of it without pooling."""
        parts = _unpack(self.joint.local_sites, noncentered.T)
        return {site.name: site.loc + site.scale * parts[site.name] for site in self.joint.local_sites}

    def log_prior(self, point: Point) -> Scalar:
        """The prior's log density of z: log p(φ) + ∑ᵢ log p(εᵢ), plus the log Jacobian."""
        sites = self.joint.group_sites + self.joint.local_sites
        return sum((site.log_density(point.sites[site.name]).sum() for site in sites), point.log_jacobian)

    def log_likelihoods(self, linked: Array) -> PerParticipant:
        """The true ℓᵢ(ηᵢ)."""
        return self.joint.likelihood(self.joint.from_linked(linked))

    def constrain(self, point: Point) -> dict[str, Array]:
        """Step 4: every site and every parameter, in natural units."""
        joint = self.joint
        sites = {
            site.name: site.link.from_linked(point.sites[site.name])
            for site in joint.group_sites + joint.local_sites
        }
        return joint.from_linked(point.linked) | sites


def position_size(joint: HierarchicalModel) -> int:
    """The length of z."""
    return count_elements(joint.group_sites + joint.local_sites)


def count_elements(sites: list[Site]) -> int:
    return sum(math.prod(site.shape) for site in sites)


def _unpack(sites: list[Site], packed: Array) -> dict[str, Array]:
    """Split the last axis among the sites. Any first axis is the participants."""
    sizes = [math.prod(site.shape[packed.ndim - 1 :]) for site in sites]
    parts = jnp.split(packed, np.cumsum(sizes, dtype=int), axis=-1)
    return {site.name: part.reshape(site.shape) for site, part in zip(sites, parts, strict=False)}
