// Every format that the kernels multiply.
#pragma once

#include "bf16.h"
#include "f16.h"
#include "f32.h"
#include "fv_t1.h"
#include "fv_t2.h"
#include "iq1_m.h"
#include "iq1_s.h"
#include "iq2_s.h"
#include "iq2_xs.h"
#include "iq2_xxs.h"
#include "iq3_s.h"
#include "iq3_xxs.h"
#include "iq4_nl.h"
#include "iq4_xs.h"
#include "mxfp4.h"
#include "pq2_0.h"
#include "ptq1_0.h"
#include "q1_0.h"
#include "q2_0.h"
#include "q2_k.h"
#include "q3_k.h"
#include "q4_0.h"
#include "q4_1.h"
#include "q4_k.h"
#include "q5_0.h"
#include "q5_1.h"
#include "q5_k.h"
#include "q6_k.h"
#include "q8_0.h"
#include "signed_bytes.h"
#include "tq1_0.h"
#include "tq2_0.h"

namespace {

template <class... Format> struct format_list {};

using all_formats = format_list<f32, f16, bf16, q8_0, q6_k, q5_1, q5_0, q5_k, q4_1, q4_0, q4_k, iq4_nl, iq4_xs, mxfp4,
                                q3_k, iq3_s, iq3_xxs, q2_k, iq2_s, iq2_xs, iq2_xxs, q2_0, pq2_0, tq2_0, fv_t2, iq1_m,
                                iq1_s, ptq1_0, tq1_0, fv_t1, q1_0, signed_bytes>;

} // namespace
