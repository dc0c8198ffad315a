"""The names that --outtype takes, which are llama-quantize's. This imports nothing, so that help is instant."""

# About how many bits a weight each comes to.
OUTTYPE_BITS = {
    "f32": 32.0,
    **dict.fromkeys(("f16", "bf16"), 16.0),
    "q8_0": 8.5,
    "q6_k": 6.6,
    **dict.fromkeys(("q5_0", "q5_1", "q5_k", "q5_k_s", "q5_k_m"), 6.0),
    **dict.fromkeys(("q4_0", "q4_1", "q4_k", "q4_k_s", "q4_k_m", "iq4_nl", "iq4_xs", "mxfp4_moe"), 5.0),
    **dict.fromkeys(("q3_k", "q3_k_s", "q3_k_m", "q3_k_l", "iq3_xxs", "iq3_xs", "iq3_s", "iq3_m"), 4.3),
    **dict.fromkeys(("q2_k", "q2_k_s", "q2_0", "iq2_xxs", "iq2_xs", "iq2_s", "iq2_m", "tq2_0"), 3.2),
    **dict.fromkeys(("q1_0", "iq1_s", "iq1_m", "tq1_0"), 2.2),
}
NEED_IMPORTANCE = ("q2_k_s", "iq3_xxs", "iq3_xs", "iq2_xxs", "iq2_xs", "iq2_s", "iq2_m", "iq1_s", "iq1_m")
USUAL_OUTTYPE = "q8_0"
