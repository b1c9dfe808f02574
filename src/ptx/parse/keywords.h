/* PTX's vocabulary: types, opcodes, modifiers and special registers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// clang-format off
/* name, class, bytes, the C type that holds a value, the type of twice the width */
#define PTX_TYPES(X) \
    X(pred, PREDICATE, 1, "u8", none) \
    X(b8, BITS, 1, "u8", b16) X(b16, BITS, 2, "u16", b32) X(b32, BITS, 4, "u32", b64) X(b64, BITS, 8, "u64", b128) \
    X(b128, BITS, 16, "u128", none) \
    X(u8, UNSIGNED, 1, "u8", u16) X(u16, UNSIGNED, 2, "u16", u32) X(u32, UNSIGNED, 4, "u32", u64) \
    X(u64, UNSIGNED, 8, "u64", b128) \
    X(s8, SIGNED, 1, "s8", s16) X(s16, SIGNED, 2, "s16", s32) X(s32, SIGNED, 4, "s32", s64) \
    X(s64, SIGNED, 8, "s64", s128) X(s128, SIGNED, 16, "s128", none) \
    X(f32, FLOAT, 4, "f32", none) X(f64, FLOAT, 8, "f64", none) X(tf32, OPAQUE, 4, "u32", none) \
    X(f16, HALF, 2, "u16", f16x2) X(bf16, HALF, 2, "u16", bf16x2) \
    X(f16x2, HALF, 4, "u32", none) X(bf16x2, HALF, 4, "u32", none) \
    X(texref, OPAQUE, 8, "u64", none) X(samplerref, OPAQUE, 8, "u64", none) X(surfref, OPAQUE, 8, "u64", none)

#define PTX_OPCODES(X) \
    X(alloca) X(stackrestore) X(stacksave) \
    X(abs) X(activemask) X(add) X(addc) X(and) X(applypriority) X(atom) X(bar) X(barrier) X(bfe) X(bfi) X(bfind) \
    X(bmsk) X(bra) X(brev) X(brkpt) X(brx) X(call) X(clz) X(cnot) X(copysign) X(cos) X(cp) X(createpolicy) X(cvt) \
    X(cvta) X(discard) X(div) X(dp2a) X(dp4a) X(elect) X(ex2) X(exit) X(fence) X(fma) X(fns) X(griddepcontrol) \
    X(isspacep) X(ld) X(ldu) X(lg2) X(lop3) X(mad) X(mad24) X(madc) X(match) X(max) X(mbarrier) X(membar) X(min) \
    X(mov) X(mul) X(mul24) X(nanosleep) X(neg) X(not) X(or) X(pmevent) X(popc) X(prefetch) X(prefetchu) X(prmt) \
    X(rcp) X(red) X(redux) X(rem) X(ret) X(rsqrt) X(sad) X(selp) X(set) X(setp) X(shf) X(shfl) X(shl) X(shr) \
    X(sin) X(slct) X(sqrt) X(st) X(sub) X(subc) X(szext) X(tanh) X(testp) X(trap) X(vote) X(xor) \
    X(suld) X(sust) X(tex) X(tld4) \
    X(vabsdiff2) X(vadd2) X(vavrg2) X(vmax2) X(vmin2) X(vset2) X(vsub2) \
    X(vabsdiff4) X(vadd4) X(vavrg4) X(vmax4) X(vmin4) X(vset4) X(vsub4) \
    X(vabsdiff) X(vadd) X(vmax) X(vmin) X(vset) X(vshl) X(vshr) X(vsub)

/* Valid PTX that has no translation. A module with these loads, and its other kernels run. */
#define PTX_REFUSED_OPCODES(X) \
    X(clusterlaunchcontrol) X(getctarank) X(istypep) X(ldmatrix) X(mapa) X(mma) X(movmatrix) X(multimem) \
    X(setmaxnreg) X(stmatrix) X(suq) X(sured) X(tcgen05) X(tensormap) \
    X(txq) X(vmad) X(wgmma) X(wmma)

/* This list also has the directives that declarations use. Code tests for ranges of it, so the order matters. */
#define PTX_MODIFIERS(X) \
    X(global) X(const) X(local) X(param) X(shared) X(reg) X(v2) X(v4) X(v8) \
    X(rn) X(rz) X(rm) X(rp) X(rni) X(rzi) X(rmi) X(rpi) X(rna) X(approx) X(full) X(ftz) X(noftz) X(sat) X(satfinite) \
    X(relu) X(NaN) X(xorsign) X(abs) X(cc) X(wide) X(shiftamt) X(clamp) X(wrap) X(l) X(r) X(pack) \
    X(eq) X(ne) X(lt) X(le) X(gt) X(ge) X(lo) X(ls) X(hi) X(hs) X(equ) X(neu) X(ltu) X(leu) X(gtu) X(geu) X(num) X(nan) \
    X(finite) X(infinite) X(number) X(notanumber) X(normal) X(subnormal) \
    X(f4e) X(b4e) X(rc8) X(ecl) X(ecr) X(rc16) \
    X(and) X(or) X(xor) X(add) X(min) X(max) X(inc) X(dec) X(cas) X(exch) X(popc) \
    X(volatile) X(relaxed) X(acquire) X(release) X(acq_rel) X(sc) X(cg) X(cv) X(to) X(proxy) \
    X(sync) X(arrive) X(red) X(warp) X(up) X(down) X(bfly) X(idx) X(all) X(any) X(uni) X(ballot) \
    X(async) X(commit_group) X(wait_group) X(wait_all) X(mbarrier) X(noinc) X(init) X(inval) X(arrive_drop) \
    X(noComplete) X(test_wait) X(try_wait) X(parity) X(pending_count) X(fractional) X(range) \
    X(1d) X(2d) X(3d) X(a1d) X(a2d) X(cube) X(acube) X(base) X(level) X(g) X(b) X(a) X(trap) X(zero) \
    X(launch_dependents) X(wait) X(mask) X(cluster) X(cache_hint)

/* name, whether it has .x, .y and .z, its value in C */
#define PTX_SPECIAL_REGISTERS(X) \
    X(tid, true, "t->tid") X(ntid, true, "b->ntid") X(ctaid, true, "b->ctaid") X(nctaid, true, "b->nctaid") \
    X(laneid, false, "(t->rank%32)") X(warpid, false, "(t->rank/32)") X(nwarpid, false, "32u") \
    X(smid, false, "b->smid") X(nsmid, false, "b->nsmid") X(gridid, false, "b->gridid") \
    X(lanemask_eq, false, "(1u<<t->rank%32)") X(lanemask_lt, false, "((1u<<t->rank%32)-1)") \
    X(lanemask_le, false, "((2u<<t->rank%32)-1)") X(lanemask_ge, false, "(~0u<<t->rank%32)") \
    X(lanemask_gt, false, "(~1u<<t->rank%32)") \
    X(clock, false, "b->host->clock()") X(clock64, false, "b->host->clock()") \
    X(clock_hi, false, "(b->host->clock()>>32)") X(globaltimer, false, "b->host->time()") \
    X(globaltimer_lo, false, "b->host->time()") X(globaltimer_hi, false, "(b->host->time()>>32)") \
    X(dynamic_smem_size, false, "b->dynamic_shared_bytes") X(total_smem_size, false, "b->total_shared_bytes") \
    X(reserved_smem_offset_begin, false, "RESERVED_SHARED") X(reserved_smem_offset_0, false, "RESERVED_SHARED") \
    X(reserved_smem_offset_1, false, "RESERVED_SHARED") X(reserved_smem_offset_end, false, "SHARED_BYTES") \
    X(reserved_smem_offset_cap, false, "(SHARED_BYTES-RESERVED_SHARED)") \
    X(envreg0, false, "0u") X(envreg1, false, "(b->grid_workspace>>32)") X(envreg2, false, "b->grid_workspace") \
    X(clusterid, true, "b->ctaid") X(nclusterid, true, "b->nctaid") X(cluster_ctaid, true, "((u32[]){0,0,0})") \
    X(cluster_nctaid, true, "((u32[]){1,1,1})") X(cluster_ctarank, false, "0u") X(cluster_nctarank, false, "1u") \
    X(is_explicit_cluster, false, "0u")

#define AS_TYPE(name, ...) TYPE_##name,
#define AS_OPCODE(name) OP_##name,
#define AS_MODIFIER(name) MOD_##name,
#define AS_SPECIAL(name, ...) SPECIAL_##name,
enum type { TYPE_none, PTX_TYPES(AS_TYPE) TYPE_COUNT };
enum opcode { OP_LABEL, OP_REFUSED, PTX_OPCODES(AS_OPCODE) OP_COUNT };
/* MOD_HINT stands for those that change nothing on a CPU, such as cache policies and scopes. */
enum modifier { MOD_NONE, MOD_HINT, PTX_MODIFIERS(AS_MODIFIER) MOD_COUNT };
enum special { PTX_SPECIAL_REGISTERS(AS_SPECIAL) SPECIAL_COUNT };
// clang-format on

enum type_class { CLASS_OPAQUE, CLASS_PREDICATE, CLASS_BITS, CLASS_UNSIGNED, CLASS_SIGNED, CLASS_FLOAT, CLASS_HALF };

struct type_info {
    const char *name;
    enum type_class class;
    unsigned bytes;
    const char *c;
    enum type wide;
};

struct special_info {
    bool vector;
    const char *c;
};

extern const struct type_info ptx_types[TYPE_COUNT];
extern const struct special_info ptx_specials[SPECIAL_COUNT];

enum keyword_kind { KEYWORD_NONE, KEYWORD_TYPE, KEYWORD_OPCODE, KEYWORD_MODIFIER, KEYWORD_SPECIAL };

struct keyword {
    uint8_t kind, value;
};

/* Call before keyword_find, from any thread. */
void keywords_init(void);

/* `name` includes its leading dot or percent sign. */
struct keyword keyword_find(const char *name, size_t length);

static inline uint32_t name_hash(const char *name, size_t length)
{
    uint32_t hash = 0;
    for (size_t i = 0; i < length; i++)
        hash = hash * 31 + (uint8_t)name[i];
    return hash;
}

static inline bool type_is_integer(enum type type)
{
    return ptx_types[type].class >= CLASS_BITS && ptx_types[type].class <= CLASS_SIGNED;
}
