//! The rewrites against the interpreter, on the cross product of edge values.
//!
//! No rule is named here. [`shapes`] lists expressions, each of which must give the same before and
//! after the passes, and [`rules`] tells whether some rule fired on none of them.

mod compare;
mod expression;
pub(super) mod rules;
mod shapes;

use std::string::ToString;
use std::thread;
use std::vec::Vec;

use allocator_api2::alloc::Global;

use crate::ir::{Module, Type};
use crate::text;
use compare::{Comparer, optimise};
use shapes::{FAMILIES, Family};

fn compare(family: Family, ty: Type, transform: fn(&mut Module<'static>)) -> Comparer {
    let mut comparer = Comparer { ty, transform, evaluations: 0, mistake: None };
    family(&mut comparer);
    comparer
}

#[test]
fn every_rule_fires_and_keeps_every_result() {
    let workers = FAMILIES.into_iter().flat_map(|family| {
        [Type::I32, Type::I64]
            .map(|ty| thread::spawn(move || (compare(family, ty, optimise), rules::FIRED.take())))
    });
    let mut fired = rules::Fired::new();
    for worker in workers.collect::<Vec<_>>() {
        let (comparer, its_rules) = worker.join().unwrap();
        assert!(comparer.mistake.is_none(), "{}", comparer.mistake.unwrap());
        assert!(comparer.evaluations > 1000);
        fired.extend(its_rules);
    }
    let missing = rules::missing_from(&fired);
    assert!(missing.is_empty(), "no shape reaches these rules:\n{}", missing.join("\n"));

    fired.pop_first();
    assert_eq!(rules::missing_from(&fired).len(), 1);
}

#[test]
fn a_rewrite_that_is_wrong_at_one_edge_is_noticed() {
    fn plant(module: &mut Module<'static>, from: &str, to: &str) {
        optimise(module);
        let wrong = text::print(module).to_string().replace(from, to);
        *module = text::parse(&wrong, &Global).unwrap();
    }
    let planted: [fn(&mut Module<'static>); 3] = [
        |module| plant(module, "= sar ", "= shr "),
        |module| plant(module, "= ult ", "= ule "),
        |module| plant(module, "0x7fffffff\n", "0x7ffffffe\n"),
    ];
    for transform in planted {
        assert!(compare(FAMILIES[0], Type::I64, transform).mistake.is_some());
    }
}
