use std::format;

use allocator_api2::alloc::Global;

use super::{Bits, Stop, arithmetic, run};
use crate::ir::{Type, UnaryOp};
use crate::text::parse;

fn outcome(result: &str, body: &str) -> Result<Bits, Stop> {
    let text = format!("func @f() -> {result} {{\n{body}\nreturn x\n}}");
    let (module, mut results) = (parse(&text, &Global).unwrap(), [0]);
    run(&module, module.find("f").unwrap(), &[], &mut results, &mut ()).map(|()| results[0])
}

#[test]
fn operations_give_their_stated_values_at_the_edges() {
    let rows = [
        ("i32", "x = add -1:i32, 2", 1),
        ("i32", "x = smulhi -2:i32, 3", 0xffff_ffff),
        ("i64", "x = umulhi -1, -1", 0xffff_ffff_ffff_fffe),
        ("i32", "x = srem -7:i32, 2", 0xffff_ffff),
        ("i64", "x = sar -64, 66", 0xffff_ffff_ffff_fff0),
        ("i32", "x = rotl 0x80000001:i32, 33", 3),
        ("i32", "x = bswap 0x01020304:i32", 0x0403_0201),
        ("i32", "x = lt -1, 0", 1),
        ("i32", "x = ult -1, 0", 0),
        ("i32", "x = to_i32 2147483648.0", 0x8000_0000),
        ("ref", "slot $s roots 65 mask 0x10000000000000000\nx: ref = load [$s+512]", 0),
        ("i32", "x = to_i32 -1.9", 0xffff_ffff),
        ("f32", "x = fdiv 0.0:f32, 0.0", 0xffc0_0000),
        ("f64", "x = to_f64 0x7f800001:f32", 0x7ff8_0000_2000_0000),
        ("i32", "x = ge 0x7fc00000:f32, 1.0", 0),
        ("i32", "slot $s size 8\nstore [$s], 0x80ff\nx: i32 = load.8 [$s+1] signed", 0xffff_ff80),
    ];
    for (ty, body, expected) in rows {
        assert_eq!(outcome(ty, body), Ok(expected), "{body}");
    }
}

#[test]
fn what_has_no_meaning_stops_the_run() {
    for body in ["x = udiv 1, 0", "x = sdiv 0x8000000000000000, -1", "x = call 5() as () -> i64"] {
        assert!(matches!(outcome("i64", body), Err(Stop::Undefined(_))), "{body}");
    }
    assert_eq!(outcome("i64", "x: i64 = load [null+8]"), Err(Stop::BadAccess(8)));
    assert_eq!(outcome("i64", "slot $s size 0x100000\nx = call @f()"), Err(Stop::StackOverflow));
}

#[test]
fn square_roots_agree_with_the_processor() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let bits = rng.u64(..f64::INFINITY.to_bits()) >> (rng.u32(..4) * 16);
        let expected = f64::from_bits(bits).sqrt().to_bits();
        assert_eq!(arithmetic::unary(UnaryOp::Sqrt, Type::F64, bits.into()), expected.into());
    }
}
