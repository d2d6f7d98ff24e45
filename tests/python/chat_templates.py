"""Small chat templates in the styles of real ones, and what each should train on."""

TOKENS = [
    *("<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|head|>", "<|/head|>", "<|eot|>", "<|eom|>"),
    *("<start_of_turn>", "<end_of_turn>", "<|end|>", "<|user|>", "<think>", "</think>"),
    *("<|call|>", "<|return|>", "<|/reply|>"),
]

_ASK = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    + _ASK
)

LLAMA3 = (
    "{{ bos_token }}{% if tools %}<|head|>system<|/head|>\n\n{{ tools | tojson }}<|eot|>{% endif %}"
    "{% for m in messages %}<|head|>{{ m.role }}<|/head|>\n\n"
    "{% if m.tool_calls %}{{ m.tool_calls[0].function | tojson }}<|eom|>"
    "{% elif m.role == 'tool' %}{{ m.content | tojson }}<|eot|>"
    "{% else %}{{ m.content | trim }}<|eot|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|head|>assistant<|/head|>\n\n{% endif %}"
)

LLAMA2 = (
    "{% for m in messages %}{% if m.role == 'system' %}<<SYS>>{{ m.content }}<</SYS>>"
    "{% elif m.role == 'user' %}{{ bos_token }}[INST] {{ m.content.strip() }} [/INST]"
    "{% else %}{{ ' ' + m.content.strip() + ' ' + eos_token }}{% endif %}{% endfor %}"
)

# The system prompt moves to the last question, and nothing introduces a reply to a tool.
MISTRAL = (
    "{{ bos_token }}{% set asked = messages | selectattr('role', 'eq', 'user') | list %}"
    "{% for m in messages %}{% if m.role == 'user' %}[INST]"
    "{% if m is sameas asked[-1] and messages[0].role == 'system' %}{{ messages[0].content }}\n\n"
    "{% endif %}{{ m.content }}[/INST]"
    "{% elif m.tool_calls %}[CALLS]{{ m.tool_calls[0].function | tojson }}{{ eos_token }}"
    "{% elif m.role == 'tool' %}[RESULTS]{{ m.content }}[/RESULTS]"
    "{% elif m.role == 'assistant' %}{{ m.content | trim }}{{ eos_token }}{% endif %}{% endfor %}"
)

GEMMA = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'tool' %}"
    "{{ raise_exception('Roles must alternate') }}{% endif %}"
    "<start_of_turn>{{ 'model' if m.role == 'assistant' else m.role }}\n"
    "{{ m.content | trim }}<end_of_turn>\n{% endfor %}"
    "{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)

# The header takes in the spaces after it, and EOS follows the last stop token.
PHI = (
    "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% else %}{{ eos_token }}{% endif %}"
)

# Only replies after the last question keep their reasoning.
QWEN3 = (
    "{% set ns = namespace(asked=0) %}{% for m in messages %}"
    "{% if m.role == 'user' and not m.content.endswith('</tool_response>') %}"
    "{% set ns.asked = loop.index0 %}{% endif %}{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
    "{% set parts = (m.content or '').split('</think>') %}{% if loop.index0 > ns.asked %}"
    "<think>{{ parts[0].replace('<think>', '') if parts[1:] }}</think>\n\n{% endif %}"
    "{{ parts[-1].lstrip() }}{% for it in m.tool_calls %}"
    "<tool_call>{{ it.function | tojson }}</tool_call>{% endfor %}"
    "{% else %}{{ m.content }}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>\n\n{% endif %}{% endif %}"
)

# The generation prompt opens reasoning that no reply has.
R1 = CHATML.replace("assistant\n{% endif %}", "assistant\n<think>\n{% endif %}")

TAGGED = CHATML.replace(
    "{{ m.content }}",
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}"
    "{% else %}{{ m.content }}{% endif %}",
)

# Each reply has several channels, and there are three stop tokens.
HARMONY = (
    "{% for m in messages %}<|im_start|>{{ m.role }}{% if m.role != 'assistant' %}"
    ":{{ m.content }}<|end|>{% elif m.tool_calls %}:hm<|end|><|im_start|>assistant:"
    "{{ m.tool_calls[0].function | tojson }}<|call|>{% else %}:{{ m.content }}"
    "{{ '<|return|>' if loop.last else '<|end|>' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{% endif %}"
)

COHERE = CHATML.replace("<|im_end|>\n", "{{ '<|/reply|>' if m.role == 'assistant' }}<|eot|>")

# Nothing in these is a token of its own, and neither has a generation prompt.
WORDS = "{% for m in messages %}{{ m.role | title }}: {{ m.content }}<END>\n{% endfor %}"
LAST_EOS = (
    "{% for m in messages %}<|user|>{{ m.role }}\n{{ m.content }}\n{% endfor %}{{ eos_token }}"
).replace("<|user|>{{ m.role }}", "{{ '<|user|>' if m.role == 'user' else '### ' + m.role }}")
