//! Empties a program's ring buffers and perf event arrays after each call.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use stillpoint_bpf::{self as bpf, SharedMap};

use super::{EbpfInstance, EbpfProgram};
use crate::environment::Environment;
use crate::output::{DeferredOutput, EventSource};

/// A map that a program puts records in, by its position among the program's maps.
pub type IndexedSource = (u32, Arc<EventSource>);

/// Those of `program`, which is loaded as `name`, that its code uses.
#[inline(never)]
pub fn sources<E: Environment>(
    name: &str,
    program: &EbpfProgram<E>,
    is_used: impl Fn(usize) -> bool,
) -> Vec<IndexedSource> {
    let maps = program.maps().enumerate();
    let maps = maps.filter(|&(index, (_, map))| map.kind.has_records() && is_used(index));
    let sources = maps.map(|(index, (map, _))| {
        let (program, map, has_lost_one) = (name.into(), map.into(), AtomicBool::new(false));
        (index as u32, Arc::new(EventSource { program, map, has_lost_one }))
    });
    sources.collect()
}

/// The reader of one instance's records.
pub struct EventReader {
    /// In the order of their indices.
    rings: Vec<Ring>,
    shows: bool,
}

struct Ring {
    index: u32,
    map: SharedMap<'static>,
    source: Arc<EventSource>,
}

impl EventReader {
    /// One that `shows` the records, or else drops them.
    #[inline(never)]
    pub fn new<E: Environment>(
        instance: &mut EbpfInstance<E>,
        sources: &[IndexedSource],
        shows: bool,
    ) -> Result<Self, bpf::Error> {
        instance.context_mut().state.notes_order = shows;
        let mut rings = Vec::new();
        for (index, source) in sources.iter().cloned() {
            rings.push(Ring { index, map: instance.share_map(&source.map)?, source });
        }
        Ok(EventReader { rings, shows })
    }

    /// Takes the records of the call that has just ended.
    #[inline]
    pub fn read<E: Environment>(
        &self,
        instance: &mut EbpfInstance<E>,
        output: &mut DeferredOutput,
    ) {
        if self.shows && !self.rings.is_empty() || instance.context().state.has_submitted {
            self.read_all(instance, output);
        }
    }

    fn read_all<E: Environment>(
        &self,
        instance: &mut EbpfInstance<E>,
        output: &mut DeferredOutput,
    ) {
        let context = instance.context_mut();
        let environment = context.environment;
        context.state.has_submitted = false;
        let mut take = |ring: &Ring, count: u32| {
            let mut show = |record: &[u8]| {
                if self.shows {
                    output.event(environment, &ring.source, record);
                }
            };
            let _ = (0..count).try_for_each(|_| ring.map.take_record(&mut show));
        };
        for (index, count) in mem::take(&mut context.state.submissions) {
            if let Ok(at) = self.rings.binary_search_by_key(&index, |ring| ring.index) {
                take(&self.rings[at], count);
            }
        }
        // What was not noted has lost only its order among the other maps' records.
        self.rings.iter().for_each(|ring| take(ring, u32::MAX));

        for Ring { map, source, .. } in self.rings.iter().filter(|_| self.shows) {
            if map.lost_records() > 0 && !source.has_lost_one.swap(true, Relaxed) {
                output.loss(environment, source);
            }
        }
    }
}
