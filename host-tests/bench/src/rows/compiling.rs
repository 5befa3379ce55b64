//! How fast the compilers are on SSA.

use anyhow::Result;
use stillpoint_alloc::System;
use stillpoint_codegen::Verify;

use crate::Settings;
use crate::chart::Bars;
use crate::compiler::{LEVELS, Level};
use crate::estimate::Estimate;
use crate::goals;
use crate::job::{self, Job};
use crate::measure::{Contestant, race, timed};
use crate::report::Report;
use crate::shapes::{SHAPES, Shape};
use crate::ssa::pipeline::{Backend, Pipeline, Span};
use crate::ssa::{self, SMALL};
use crate::table::{Table, number};

const LARGE: usize = 100_000;

/// What compiling takes, for each instruction of the input.
struct Cost {
    instructions: f64,
    ns: Estimate,
}

impl Cost {
    /// This cost, and then how many times that `other` is.
    fn beside(&self, other: &Cost) -> [String; 6] {
        [
            number(self.instructions),
            number(other.instructions),
            number(other.instructions / self.instructions),
            self.ns.to_string(),
            other.ns.to_string(),
            (&other.ns / &self.ns).as_ratio(),
        ]
    }
}

/// One compile, as a contestant and as a job that does the same, with the instructions of its input.
struct Entrant {
    contestant: Contestant<'static>,
    job: Job<'static>,
    size: f64,
}

impl Entrant {
    fn generated(backend: Backend, level: Level, span: Span, size: usize) -> Result<Entrant> {
        let job = Job::task("Compile")?.with_choice(backend).with_choice(level).with_choice(span);
        let (mut pipeline, programs) = (Pipeline::new(backend, level, span)?, ssa::sample(size));
        Ok(Entrant {
            job: job.with(size.to_string()),
            size: ssa::instructions(&programs),
            contestant: Box::new(move || {
                programs.iter().try_fold(0.0, |total, program| {
                    let (outcome, time) = timed(&mut pipeline.prepare(program)?);
                    outcome.map(|()| total + time)
                })
            }),
        })
    }

    fn shape(level: Level, index: usize, size: usize) -> Result<Entrant> {
        let job = Job::task("Shape")?.with_choice(level).with(index.to_string());
        let compiler = level.compiler(Verify::Never, &System);
        let (module, instructions) = SHAPES[index].build(size, &System)?;
        Ok(Entrant {
            job: job.with(size.to_string()),
            size: instructions as f64,
            contestant: Box::new(move || {
                let mut copy = module.try_clone()?;
                let (outcome, time) = timed(|| compiler.compile(&mut copy).map(drop));
                Ok(outcome.map(|()| time)?)
            }),
        })
    }
}

fn costs(rounds: u16, entrants: impl IntoIterator<Item = Result<Entrant>>) -> Result<Vec<Cost>> {
    let parts = entrants.into_iter().map(|it| it.map(|it| (it.contestant, it.job, it.size)));
    let (mut contestants, jobs, sizes): (Vec<_>, Vec<_>, Vec<_>) = parts.collect::<Result<_>>()?;
    let times = race(rounds.into(), &mut contestants)?;
    let figures = job::instructions(&jobs)?.into_iter().zip(times).zip(sizes);
    let cost = |((count, time), size): ((f64, Estimate), f64)| Cost {
        instructions: count / size,
        ns: &time / size,
    };
    Ok(figures.map(cost).collect())
}

pub fn generated(settings: &Settings, report: &mut Report) -> Result<()> {
    const SPANS: [(Span, &str); 3] = [
        (Span::Compile, "compiling"),
        (Span::Whole, "the whole cost"),
        (Span::Verified, "the whole cost, verified"),
    ];
    let heading = [
        "what",
        "our instructions",
        "Cranelift's",
        "ratio",
        "our ns",
        "Cranelift's",
        "our speed over Cranelift's",
    ];
    let mut table = Table::new("For each instruction of SSA", &heading);
    let (mut bars, mut embedding) = (Vec::new(), Vec::new());
    let aims =
        [(&goals::OPT_SPEED, &goals::COMPILING_OPT), (&goals::FAST_SPEED, &goals::COMPILING_FAST)];
    for (level, (goal, headline)) in LEVELS.into_iter().zip(aims) {
        let (tier, peer) = (level.tier_name(), level.cranelift_name());
        let entrants = [Backend::Stillpoint, Backend::Cranelift].into_iter().flat_map(|backend| {
            SPANS.map(|(span, _)| Entrant::generated(backend, level, span, SMALL))
        });
        let costs = costs(settings.rounds, entrants)?;
        let (ours, theirs) = costs.split_at(SPANS.len());
        for (index, (_, name)) in SPANS.iter().enumerate() {
            table.add_cells(&format!("{tier}: {name}"), ours[index].beside(&theirs[index]));
        }

        let speed = |our: Span, their: Span| &theirs[their as usize].ns / &ours[our as usize].ns;
        let compiling = speed(Span::Compile, Span::Compile);
        report.headline(headline, format!("{compiling} times as fast as Cranelift's `{peer}`"));
        report.goal(goal, compiling);
        embedding.push(speed(Span::Verified, Span::Whole));
        bars.push((format!("Cranelift {peer}"), theirs[Span::Compile as usize].ns.clone()));
        bars.push((format!("Stillpoint {tier}"), ours[Span::Compile as usize].ns.clone()));
    }
    let (opt, fast, verifiers) =
        (&embedding[0], &embedding[1], "our verifier on and Cranelift's off");
    let text = format!("{opt} and {fast} times as fast, with {verifiers}");
    report.headline(&goals::EMBEDDING, text);
    report.add(table);
    report.bars = Some(Bars { title: "Compile time, ns for each instruction of SSA", bars });
    Ok(())
}

const GROWTH_HEADING: [&str; 7] =
    ["what", "instructions, small", "large", "growth", "ns, small", "large", "growth"];

pub fn scaling(settings: &Settings, report: &mut Report) -> Result<()> {
    let caption = "For each instruction of SSA, in functions of 1,000 and of 100,000";
    let mut table = Table::new(caption, &GROWTH_HEADING);
    for (level, goal) in LEVELS.into_iter().zip([&goals::OPT_SCALING, &goals::FAST_SCALING]) {
        let entrant = |size| Entrant::generated(Backend::Stillpoint, level, Span::Compile, size);
        let costs = costs(settings.rounds, [SMALL, LARGE].map(entrant))?;
        table.add_cells(level.tier_name(), costs[0].beside(&costs[1]));
        report.goal(goal, &costs[1].ns / &costs[0].ns);
    }
    report.add(table);
    Ok(())
}

pub fn shapes(settings: &Settings, report: &mut Report) -> Result<()> {
    let caption = "For each instruction of a shape, at a tenth of its size and at the whole";
    let mut table = Table::new(caption, &[&GROWTH_HEADING[..], &["heap bytes"]].concat());
    let is_wanted = |(_, shape): &(usize, &Shape)| shape.name.contains(&settings.only);
    for (index, shape) in SHAPES.iter().enumerate().filter(is_wanted) {
        let instructions = shape.build(shape.size, &System)?.1 as f64;
        for level in LEVELS {
            let entrants = [shape.size / 10, shape.size].map(|it| Entrant::shape(level, index, it));
            let costs = costs(settings.rounds, entrants)?;
            let heap = level.peak_heap(|budget| Ok(shape.build(shape.size, budget)?.0))?;
            let cells = costs[0].beside(&costs[1]).into_iter().chain([number(heap / instructions)]);
            table.add_cells(&format!("{}: {}", level.tier_name(), shape.name), cells);
        }
    }
    report.add(table);
    Ok(())
}
