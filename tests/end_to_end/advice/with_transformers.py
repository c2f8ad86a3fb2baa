import torch
from transformers import LlamaConfig, LlamaForCausalLM


def static_cache():
    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, eos_token_id=None, **sizes)).cuda().eval()
    prompt, replays, replay = torch.arange(3, 9)[None].cuda(), [], torch.cuda.CUDAGraph.replay
    torch.cuda.CUDAGraph.replay = lambda graph: replays.append(replay(graph))
    expected = model.generate(prompt, max_new_tokens=12)
    assert not replays
    assert model.generate(prompt, max_new_tokens=12, cache_implementation="static").equal(expected)
    assert len(replays) >= 8
