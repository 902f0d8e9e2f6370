"""What `braid serve` should say of a text, by a model of transformers."""

import torch


@torch.no_grad()
def logprobs_of(model, tokens):
    return model(torch.tensor([tokens])).logits[0].log_softmax(-1)


def saliency_of(model, tokens):
    embeddings = model.get_input_embeddings()(torch.tensor([tokens])).detach().requires_grad_()
    logprob = model(inputs_embeds=embeddings).logits[0, -2].log_softmax(-1)[tokens[-1]]
    (gradient,) = torch.autograd.grad(logprob, embeddings)
    return logprob.item(), (gradient * embeddings).sum(-1)[0].detach()
