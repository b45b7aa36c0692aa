"""The user's own ``nn.Module``, a ``.pt2`` program, or a chain whose activation is not ReLU."""

import functools
import hashlib
import io
import sys
import zipfile
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from ruler_dist.config.schema import Config
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError
from ruler_dist.core.notices import Notice
from ruler_dist.core.storage import Location
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.encoding import Encoding
from ruler_dist.domain.task import gives_probabilities
from ruler_dist.domain.variants import trial_rows
from ruler_dist.engines.networks.mlp import MLP, State
from ruler_dist.engines.spec import ModelSpec, ModuleSpec
from ruler_dist.models.base import Binding, Given, Model
from ruler_dist.models.libraries import with_weights
from ruler_dist.models.probes import check_one_column, check_steady, probe_rows
from ruler_dist.models.torch.columns import columns_for
from ruler_dist.models.torch.network import Network

if TYPE_CHECKING:
    from torch import nn

    from ruler_dist.engines.networks.torch.signature import Adapter

_EVAL_MODE = "Call model.eval() before exporting it, and pass self.training to functional dropout."


class Module(Network):
    kind = "module"
    suffix = ".pt2"
    given: ModuleSpec

    def __init__(self, given: Given) -> None:
        self.source = given.source
        self._weights = given.weights
        self.prepare = given.prepare
        self.takes_images = given.prepare is None and given.source is not None
        if given.prepare is not None:
            from ruler_dist.models.stated import fitted_categories, fitted_feature_names

            step = getattr(given.prepare, "__self__", given.prepare)
            self.takes, self.default_form = "frame", "wrapper"
            self.columns, self.categories = fitted_feature_names(step), fitted_categories(step)
            self.has_gradient = self.is_thread_safe = False

    @classmethod
    def open(cls, given: Given) -> "Module | None":
        source, torch = given.source, sys.modules.get("torch")
        if isinstance(source, str):
            is_module = Location(source).suffix == ".pt2"
        elif source is None:
            is_module = given.config.model.activation not in (None, "relu")
        else:
            is_module = torch is not None and isinstance(source, torch.nn.Module)
        return cls(given) if is_module else None

    @classmethod
    def is_intact(cls, content: bytes, state: State) -> bool:
        """A program's bytes differ from one saving to the next, so only its archive is checked."""
        return zipfile.is_zipfile(io.BytesIO(content))

    def bind(self, binding: Binding) -> Self:
        from ruler_dist.engines.networks.torch import modules
        from ruler_dist.engines.networks.torch.signature import Adapter, Signature

        config, settings = binding.config, binding.config.model
        encoding = Encoding.of(config.features, Domain(config.features).dtype)
        builder, state = self._built(config)
        module = modules.build(builder, state)
        signature = Signature.of(config, encoding, None)
        frames = None
        if self.prepare is not None:
            frames, signature = self._behind_prepare(binding, module, signature, encoding)
        adapter = Adapter(module, signature.fitted_to(module, config.features))
        ask = functools.partial(modules.outputs_for, adapter, encoding)
        rows = probe_rows(binding.variants, binding.rows)
        outputs = ask(rows)
        probabilities = gives_probabilities(outputs, settings)
        if outputs.shape[1] == 1 and not settings.is_regression:
            check_one_column(settings, has_classes=self.is_classifier(binding))
        if binding.probes:
            check_steady(ask, rows, _EVAL_MODE)
        if self.prepare is None and settings.threshold is None and not settings.is_regression:
            modules.check_own_decision(adapter, encoding, rows, probabilities=probabilities)
        learns = any(parameter.requires_grad for parameter in module.parameters())
        given = ModuleSpec(
            builder, outputs.shape[1], probabilities, None, learns, adapter.signature
        )
        bound = self.replaced(
            architecture=given, given=given, state=state, probabilities=probabilities, frames=frames
        )
        return bound._traced(adapter, encoding, binding) if binding.probes else bound

    def checked(self, spec: ModelSpec, binding: Binding) -> Model:
        from ruler_dist.engines.folded import folded_copy_agrees

        if spec.placement.engine == "torch" or self.given.folding is None:
            return self
        if folded_copy_agrees(spec, self.state, probe_rows(binding.variants, binding.rows)):
            return self
        binding.note(
            "A folded copy of the module differs from it on real rows, so torch scores it."
        )
        unfolded = replace(self.given, folding=None)
        return self.replaced(architecture=unfolded, given=unfolded)

    def ignores(self, spec: ModelSpec, state: State, attribute: int) -> bool:
        """Every path from the attribute ends in weights that are zero, or in equal rows."""
        from ruler_dist.engines.networks.torch.dataflow import follow

        if self.program is None:
            return False
        columns = columns_for(spec, [attribute], spec.variants.domain.low, links=True)
        return follow(self.program, state, columns, cutting=False) is not None

    def module(self, state: State) -> "nn.Module":
        from ruler_dist.engines.networks.torch import modules

        return modules.build(self.given.builder, state)

    def native(self, config: Config, template: Any) -> Any:
        from ruler_dist.engines.networks.torch import modules

        if template is not None and self._weights is not None:
            return with_weights(template, self._weights)
        return modules.build(*self._built(config))

    def file(self, spec: ModelSpec, state: State) -> bytes:
        import torch

        from ruler_dist.engines.networks.torch.programs import export_program

        file = io.BytesIO()
        torch.export.save(export_program(self.module(state), self.example_arguments(spec)), file)
        return file.getvalue()

    def notices(self) -> list[Notice]:
        if self.untraceable is None:
            return []
        message = "The run has no model.pt2, so it needs the model's own code to be used."
        return [Notice("no_program", f"{message} {self.untraceable}")]

    def _built(self, config: Config) -> tuple[Any, State]:
        """What makes a copy of the module, and its weights."""
        from ruler_dist.engines.networks.torch import modules

        settings, source = config.model, self.source
        if source is None:
            mlp = MLP.of(
                self._weights or {}, Encoding.of(config.features).width, str(settings.weights)
            )
            source = modules.Chain(mlp, settings)
        builder = modules.builder_of(source)
        state = modules.state_of(builder())
        if self._weights is not None:
            state = modules.fitted(self._weights, state, str(settings.weights))
        return builder, state

    def _behind_prepare(
        self, binding: Binding, module: "nn.Module", signature: Any, encoding: Encoding
    ) -> tuple[Any, Any]:
        """The frames that the step takes, and the signature that hands it those."""
        from ruler_dist.engines.networks.torch import modules
        from ruler_dist.engines.networks.torch.signature import Adapter
        from ruler_dist.models.functions.frame_choice import choose_frames

        def signature_for(frames: Any) -> Any:
            return replace(signature, prepare=functools.partial(frames.through, self.prepare))

        def ask(frames: Any, rows: Floats) -> Any:
            return modules.outputs_for(Adapter(module, signature_for(frames)), encoding, rows)

        frames = choose_frames(self, binding, ask)
        return frames, signature_for(frames)

    def _traced(self, adapter: "Adapter", encoding: Encoding, binding: Binding) -> Self:
        """With what its graph shows: whether it is an MLP or folds, and where to cut it."""
        from ruler_dist.engines.networks.torch import modules, programs
        from ruler_dist.engines.networks.torch.folding import find_folding

        module, signature, given = adapter.adapted, adapter.signature, self.given
        draws = trial_rows(binding.variants)
        few = signature.feed(encoding, draws[:8])
        mlp = graph = untraceable = None
        try:
            if self.prepare is not None:
                program = programs.export_program(module, signature.arguments(few))
            else:
                program = programs.export_program(adapter, ((few,), {}))
                mlp = programs.as_mlp(program, probabilities=self.probabilities)
                given = replace(given, entry=programs.entry_layer(program))
                graph = programs.readable(program, module)
            if graph is not None and mlp is None:
                domain = binding.variants.domain
                folding = find_folding(
                    graph, adapter, encoding, domain, probabilities=self.probabilities
                )
                given = replace(given, folding=folding)
            code = programs.graph_digest(program)
            given = replace(given, widest=programs.widest(program))
        except InputError as error:
            untraceable, code = error.message, modules.source_digest(module)
        if self.prepare is not None:  # What the step does is known only by its results.
            outputs = modules.outputs_for(adapter, encoding, draws)
            code += hashlib.sha256(outputs.round(4).tobytes()).hexdigest()
        return self.replaced(
            architecture=mlp or given,
            given=given,
            program=graph,
            untraceable=untraceable,
            code=code,
            has_file=untraceable is None,
        )
