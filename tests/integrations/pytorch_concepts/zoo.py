"""Seeded models of pytorch-concepts, and their answers through the package's own interface."""

import torch

import senn_fast as sf

D = 6
INPUTS = torch.randn(500, D, generator=torch.Generator().manual_seed(0))
STATES = {
    "fur": ["0"],
    "fins": ["0"],
    "wings": ["0"],
    "colour": ["red", "grey", "blue"],
    "size": ["small", "large"],
    "home": ["sea", "land", "air"],
    "animal": ["seal", "cod", "owl", "bat"],
    "diet": ["fish", "mice", "moths", "krill"],
    "tame": ["0"],
}
CONCEPTS = {
    "binary": ["fur", "fins", "wings"],
    "categorical": ["colour", "size", "home"],
    "mixed": ["colour", "fur", "size", "home", "fins"],  # plates put these in another order
}
KINDS = {
    "bottleneck": "ConceptBottleneckModel",
    "embedding": "ConceptEmbeddingModel",
    "graph": "GraphConceptBottleneckModel",
    "causal": "CausallyReliableConceptBottleneckModel",
}


def annotations(pyc, names):
    return pyc.Annotations(labels=list(names), states=[STATES[name] for name in names])


def build(pyc, kind, concepts="mixed", tasks=("animal",), **options):
    """Return a model in train mode. Its tasks are annotated after its first concept.

    In a graph, the first concept is the second's parent, and all but the first are the tasks'.
    """
    first, *rest = CONCEPTS[concepts]
    names = [first, *tasks, *rest]
    if kind in ("graph", "causal"):
        edges = torch.zeros(len(names), len(names))
        edges[0, names.index(rest[0])] = edges[-len(rest) :, 1 : 1 + len(tasks)] = 1
        options["graph"] = pyc.ConceptGraph(edges, names)
    else:
        options["task_names"] = list(tasks)
    torch.manual_seed(0)
    model = getattr(pyc.nn, KINDS[kind])(D, annotations(pyc, names), **options)
    for weight in (x.data for x in model.parameters() if x.ndim == 2):
        weight.sub_(weight.mean(1, keepdim=True)).mul_(4)  # so that the winning label varies
    return model


def collect(model, loader=None, **options):
    loader = INPUTS[:50].split(32) if loader is None else loader
    return sf.integrations.pytorch_concepts.collect(model, loader, **options)


@torch.no_grad()
def own_logits(model, name, inputs, evidence=None):
    return model.eval()(query=[name], evidence=evidence, input=inputs).logits[name].tensor


def own_probabilities(model, name, inputs):
    logits = own_logits(model, name, inputs)
    return logits.softmax(1) if logits.shape[1] > 1 else logits.sigmoid()


def logits_if(model, found, activations, inputs, task="animal"):
    """Return the model's own logits, given as evidence what the activations stand for."""
    evidence = {}
    for name in dict.fromkeys(found.concept_groups):
        p = activations[:, [group == name for group in found.concept_groups]].sigmoid()
        evidence[name] = p / p.sum(1, keepdim=True) if p.shape[1] > 1 else p
    return own_logits(model, task, inputs, evidence)


def truth(model, names, inputs):
    """Return a column of state indices for each name: the model's answers on noisy inputs."""
    noisy = inputs + 0.5 * inputs.roll(1, 0)
    logits = [own_logits(model, name, noisy) for name in names]
    return torch.stack([x.argmax(1) if x.shape[1] > 1 else (x[:, 0] > 0).long() for x in logits], 1)
