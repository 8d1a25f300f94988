"""The load balancing of docs/experts.md, implemented with autograd on transformers' routers."""


def routers_of(model):
    return {
        name.removesuffix(".mlp.gate"): module for name, module in model.named_modules() if name.endswith("mlp.gate")
    }


class Routers:
    """Records the routing of a model that is run on one row at a time."""

    def __init__(self, model, router_aux_loss_coef=0.0, router_z_loss_coef=0.0, moe_bias_update_rate=0.0):
        self.coefficients = dict(aux_loss=router_aux_loss_coef, z_loss=router_z_loss_coef)
        self.bias_rate = moe_bias_update_rate
        self.routers = routers_of(model)
        self.outputs, self.figures, self.loads = {}, {}, {}
        for layer, router in self.routers.items():
            router.register_forward_hook(lambda _, __, output, layer=layer: self.outputs.update({layer: output}))

    def penalty_of_row(self, step_tokens):
        penalty = 0
        for layer, (logits, _, chosen) in self.outputs.items():
            tokens, experts = logits.shape
            scores = logits.sigmoid() if hasattr(self.routers[layer], "topk_group") else logits.softmax(1)
            counts = chosen.flatten().bincount(minlength=experts)
            self.loads[layer] = self.loads.get(layer, 0) + counts
            mean_probabilities = (scores / scores.sum(1, keepdim=True)).mean(0)
            losses = dict(
                aux_loss=experts * (counts / counts.sum() * mean_probabilities).sum(),
                z_loss=logits.logsumexp(1).square().mean(),
            )
            for name, loss in losses.items():
                share = loss * tokens / step_tokens / len(self.routers)
                self.figures[name] = self.figures.get(name, 0) + share.item()
                penalty = penalty + self.coefficients[name] * share
        return penalty

    def end_step(self):
        for layer, load in self.loads.items():
            if self.bias_rate:
                self.routers[layer].e_score_correction_bias += self.bias_rate * (load.double().mean() - load).sign()
        line = self.figures | dict(loads={layer: load.tolist() for layer, load in self.loads.items()})
        self.figures, self.loads = {}, {}
        return line


def gate_by_deepspeed(model, factor, policy):
    """Makes DeepSpeed's gate set the routing weights.

    Returns a list that collects each call's kept and total choices.
    """
    from deepspeed.moe.sharded_moe import topkgating

    counts = []

    def regate(_, __, output):
        logits, _, chosen = output
        _, gains, kept, _ = topkgating(logits, chosen.shape[1], factor, min_capacity=4, drop_policy=policy)
        counts.append((kept.sum().item(), chosen.numel()))
        return logits, gains.sum(2).gather(1, chosen), chosen

    for router in routers_of(model).values():
        router.register_forward_hook(regate)
    return counts
