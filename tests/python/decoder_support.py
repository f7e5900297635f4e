"""A small decoder of Llama's kind, with the ports that Optimum gives one."""

import numpy as np
from onnx_support import floats, int64s, normal, parse

WORDS, WIDTH, SIZE = 200, 128, 32
CACHES = {"past_key_values.*": "present.*"}

# Four heads of queries share two of keys and values.
START = """
    h0 = Gather(embedding, input_ids)
    cos_rows = Gather(cosines, position_ids)
    sin_rows = Gather(sines, position_ids)
    cos = Unsqueeze(cos_rows, one)
    sin = Unsqueeze(sin_rows, one)
    counted = CumSum(attention_mask, first_axis)
    columns = Unsqueeze(counted, one)
    own = Unsqueeze(position_ids, two)
    last = Add(own, one)
    seen = LessOrEqual(columns, last)
    mask = Where(seen, nothing, hidden)
"""
HEADS = """
    {x}{i}_flat = MatMul(n{i}, w{x}{i})
    {x}{i}_split = Reshape({x}{i}_flat, heads)
    {x}{i} = Transpose<perm = [0, 2, 1, 3]>({x}{i}_split)
"""
TURN = """
    {x}{i}_a, {x}{i}_b = Split<axis = 3, num_outputs = 2>({x}{i})
    {x}{i}_c = Neg({x}{i}_b)
    {x}{i}_d = Concat<axis = 3>({x}{i}_c, {x}{i}_a)
    {x}{i}_e = Mul({x}{i}, cos)
    {x}{i}_f = Mul({x}{i}_d, sin)
    {x}{i}_turned = Add({x}{i}_e, {x}{i}_f)
"""
JOIN = """
    "present.{i}.{x}" = Concat<axis = 2>("past_key_values.{i}.{x}", {new})
    {x}{i}_apart = Unsqueeze("present.{i}.{x}", two)
    {x}{i}_twice = Expand({x}{i}_apart, twice)
    {x}{i}_all = Reshape({x}{i}_twice, four_heads)
"""
ATTEND = """
    t{i} = Transpose<perm = [0, 1, 3, 2]>(key{i}_all)
    s{i} = MatMul(q{i}_turned, t{i})
    scaled{i} = Mul(s{i}, scale)
    masked{i} = Add(scaled{i}, mask)
    p{i} = Softmax(masked{i})
    a{i} = MatMul(p{i}, value{i}_all)
    b{i} = Transpose<perm = [0, 2, 1, 3]>(a{i})
    c{i} = Reshape(b{i}, rows)
    d{i} = MatMul(c{i}, wo{i})
    h{next} = Add(h{i}, d{i})
"""


def small_decoder(layers=2):
    body, weights = START, {}
    for i in range(layers):
        body += f"n{i} = LayerNormalization(h{i}, gain)"
        body += "".join(HEADS.format(x=x, i=i) for x in ("q", "key", "value"))
        body += "".join(TURN.format(x=x, i=i) for x in ("q", "key"))
        body += JOIN.format(x="key", i=i, new=f"key{i}_turned")
        body += JOIN.format(x="value", i=i, new=f"value{i}")
        body += ATTEND.format(i=i, next=i + 1)
        for name, width in {"q": WIDTH, "key": 64, "value": 64, "o": WIDTH}.items():
            weights[f"w{name}{i}"] = normal(WIDTH, width, seed=len(weights)) / 11
    ports = [f"{i}.{kind}" for i in range(layers) for kind in ("key", "value")]
    past = "".join(f', float[batch,2,past,{SIZE}] "past_key_values.{p}"' for p in ports)
    present = "".join(f', "present.{port}"' for port in ports)
    angles = np.outer(np.arange(512), np.tile(0.7 ** np.arange(SIZE // 2), 2))
    return parse(
        f"""g (int64[batch,sequence] input_ids, int64[batch,total] attention_mask,
               int64[batch,sequence] position_ids {past}) => (logits {present}) {{
            {body}
            head = Transpose(embedding)
            logits = MatMul(h{layers}, head) }}""",
        embedding=normal(WORDS, WIDTH) / 2,
        cosines=floats(np.cos(angles)),
        sines=floats(np.sin(angles)),
        gain=1 + normal(WIDTH) / 9,
        scale=floats(SIZE**-0.5),
        nothing=floats(0),
        hidden=floats(np.finfo(np.float32).min),
        first_axis=int64s(1),
        one=int64s([1]),
        two=int64s([2]),
        heads=int64s([0, 0, -1, SIZE]),
        twice=int64s([1, 1, 2, 1, 1]),
        four_heads=int64s([1, 4, -1, SIZE]),
        rows=int64s([0, 0, WIDTH]),
        **weights,
    )
