"""Templates with the traits that make answers hard to find."""

from conftest import ROOT

# As Qwen3's: only answers after the last question keep their reasoning, and get an empty one.
REASONING = """
{%- set last = namespace(question=0) -%}
{%- for m in messages if m.role == "user" -%}{%- set last.question = messages.index(m) -%}{%- endfor -%}
{%- for m in messages -%}
  {{- "<turn>" ~ m.role ~ "\\n" -}}
  {%- if m.role == "assistant" and loop.index0 > last.question -%}
    {{- "<think>\\n" ~ m.reasoning_content | default("") ~ "\\n</think>\\n\\n" -}}
  {%- endif -%}
  {{- m.content.split("</think>")[-1] -}}
  {{- m.tool_calls | tojson ~ "<call>\\n" if m.tool_calls else "<end>\\n" -}}
{%- endfor -%}
{{- "<turn>assistant\\n" if add_generation_prompt else "" -}}
"""
# A tool's reply names the call before it.
NAMES_CALLS = """
{%- for m in messages -%}
  {{- "<turn>" ~ (loop.previtem.tool_calls[0].name if m.role == "tool" else m.role) ~ ":" -}}
  {{- (m.tool_calls[0].name if m.tool_calls else m.content) ~ "<end>\\n" -}}
{%- endfor -%}
{{- "<turn>assistant:" if add_generation_prompt else "" -}}
"""
# As Mistral's: the tools come before the last question, and a reply must follow a call.
MOVES_TOOLS = """
{%- for m in messages -%}
  {{- raise_exception("no call") if m.role == "tool" and not loop.previtem.tool_calls -}}
  {%- if m.role == "user" -%}
    {%- set is_last = m == messages | selectattr("role", "eq", "user") | list | last -%}
    {{- ("[tools]" if is_last else "") ~ "[Q]" ~ m.content ~ "[and so the answer is]" -}}
  {%- else -%}
    {{- m.tool_calls[0].name if m.tool_calls else m.content -}}
    {{- eos_token if m.role == "assistant" else "[/tool]" -}}
  {%- endif -%}
{%- endfor -%}
"""
NO_OPENING = (
    "{% for m in messages %}{{ '[Q] ' ~ m.content ~ ' [A]' if m.role == 'user' "
    "else ' ' ~ m.content ~ ' ' ~ eos_token }}{% endfor %}"
)
WITH_MARKERS = (
    "{% for m in messages %}<turn>{{ m.role }}:{% generation %}{{ m.content }}<end>"
    "{% endgeneration %}{% endfor %}{{ '<turn>assistant:' if add_generation_prompt else '' }}"
)
# As Qwen3.5's without thinking: the generation prompt has empty reasoning.
OPENS_THOUGHT = """
{%- for m in messages -%}
  {{- "<turn>" ~ m.role ~ "\\n" -}}
  {{- "<think>" ~ m.reasoning_content ~ "</think>" if m.role == "assistant" else "" -}}
  {{- m.content ~ "<end>" -}}
{%- endfor -%}
{{- "<turn>assistant\\n<think></think>" if add_generation_prompt else "" -}}
"""
# Shows all that a record can have, and uses all that transformers gives a template.
EVERYTHING = """
{{ bos_token }}{{ strftime_now("%Y")[:2] }}{{ mood }}
{% if tools is not none %}{{ tools | tojson(indent=1) }}{% endif %}
{% if documents is not none %}{{ documents | tojson }}{% endif %}
{% for m in messages %}
  {% if m.role == "nobody" %}{% continue %}{% endif %}
<turn>{{ m.role }}{{ " " ~ m.name if m.name }}{{ m.tool_call_id }}
  {% generation %}{{ m.reasoning_content }}{{ m.content }}{% endgeneration %}
  {% for call in m.tool_calls %}
{{ call.function.name }}{{ call.function.arguments | tojson }}
  {% endfor %}
<end>
{% endfor %}
{{ "<turn>assistant\\n" if add_generation_prompt }}
"""
PLAIN = (ROOT / "configs/plain-chat.jinja").read_text()
