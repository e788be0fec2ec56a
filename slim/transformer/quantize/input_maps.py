"""Which layers of a model get a map on their input, given the time that may be spent on maps."""

from collections.abc import Collection, Iterator, Mapping

from slim.graph import InputMap, Target, View
from slim.numerics.knapsack import spend
from slim.transformer.quantize.biases import has_free_bias
from slim.transformer.quantize.calibrate import Calibration
from slim.transformer.quantize.regions import last_layers
from slim.transformer.quantize.smooth import Smoothing, outlier_bypass, smoothings
from slim.transformer.quantize.weights import Weight


class InputMaps:
    def __init__(
        self, view: View, weights: Mapping[str, Weight], calibration: Calibration, target: Target
    ) -> None:
        self._view, self._channels, self._may_map = view, calibration.channels, target.maps_inputs
        self._last = last_layers(view)
        self._layers = [
            (weight, weight.node.name, weight.layer.input)
            for weight in weights.values()
            if weight.node and weight.layer and weight.dtype == "float32" and len(weight.products) == 1
            if weight.name in calibration.moments and weight.layer.input in self._channels
        ]
        self._options: dict[tuple[str, ...], list[Smoothing]] = {}

    def smoothed(self, dynamic: Collection[str], share: float) -> list[tuple[list[Weight], Smoothing]]:
        """The weights that read each input of a dynamic layer, and the map that the input gets."""
        by_input: dict[str, list[Weight]] = {}
        for weight, node, source in self._layers:
            if node in dynamic:
                by_input.setdefault(source, []).append(weight)
        options = {source: self._smoothings(source, weights) for source, weights in by_input.items()}
        budget = share * sum(weight.size for weights in by_input.values() for weight in weights)
        chosen = spend({name: [(s.cost, s.error) for s in own] for name, own in options.items()}, budget)
        return [(by_input[name], options[name][at]) for name, at in chosen.items()]

    def for_layers(
        self, dynamic: Collection[str], share: float, bits: Mapping[str, int]
    ) -> Iterator[tuple[Weight, InputMap]]:
        for weights, smoothing in self.smoothed(dynamic, share):
            if smoothing.map is not None:
                yield from ((weight, smoothing.map) for weight in weights)
        for weight, _, source in self._layers if self._may_map else ():
            if bits.get(weight.name) == 4 and (found := outlier_bypass(self._channels[source])):
                yield weight, found

    def _smoothings(self, source: str, weights: list[Weight]) -> list[Smoothing]:
        key = tuple(weight.name for weight in weights)
        if key not in self._options:
            may_shift = all(has_free_bias(weight, self._view, True) for weight in weights)
            found = smoothings(weights, self._channels[source], may_shift)
            # A sole last layer's error reaches the outputs whole, so it gets its best map whatever the cost.
            is_last = {weight.products[0].name for weight in weights} == self._last
            self._options[key] = found[:1] if not self._may_map else found[-1:] if is_last else found
        return self._options[key]
