"""A small base model, chats in a template whose tokens it lacks, and transformers' view of both."""

import prepared
import torch
import transformers

torch.set_num_threads(1)

ROWS = 400
MARKS = ["<|open|>", "<|close|>"]
TEMPLATE = (
    "{% for m in messages %}<|open|>{{ m.role }}\n{% if m.role == 'assistant' %}{% generation %}"
    "{{ m.content }}<|close|>{% endgeneration %}{% else %}{{ m.content }}<|close|>{% endif %}"
    "{{ '\n' }}{% endfor %}{% if add_generation_prompt %}<|open|>assistant\n{% endif %}"
)
ANSWERS = {"tide": "It is high.", "wind": "From the west ⚓", "time": "Noon, café."}
CHATS = [prepared.chat(question, answer) for question, answer in ANSWERS.items()]


def save_base(folder, seed=0, **settings):
    """Its tokenizer has no template."""
    prepared.save_tokenizer(folder, template=None)
    torch.manual_seed(seed)
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    shape |= {"num_attention_heads": 4, "max_position_embeddings": 512, "eos_token_id": 0}
    config = transformers.LlamaConfig(vocab_size=ROWS, initializer_range=0.1, **shape | settings)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


def chat_tokenizer(base):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(MARKS, special_tokens=True)
    tokenizer.chat_template = TEMPLATE
    return tokenizer


@torch.no_grad()
def grown(base, rows):
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model.resize_token_embeddings(rows, mean_resizing=False)
    for table in (model.get_input_embeddings().weight, model.get_output_embeddings().weight):
        table[ROWS:] = table[:ROWS].double().mean(0)
    return model


@torch.no_grad()
def masked_loss(model, tokenizer, chats):
    """The mean over the tokens that the template marks as generated, and their number."""
    losses = []
    for chat in chats:
        encoded = tokenizer.apply_chat_template(
            chat["messages"], return_dict=True, return_assistant_tokens_mask=True
        )
        tokens = torch.tensor(encoded["input_ids"])
        each = torch.nn.functional.cross_entropy(
            model(tokens[None]).logits[0, :-1], tokens[1:], reduction="none"
        )
        losses += each[torch.tensor(encoded["assistant_masks"][1:], dtype=torch.bool)]
    return torch.stack(losses).mean().item(), len(losses)
