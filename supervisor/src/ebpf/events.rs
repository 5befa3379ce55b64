//! Empties a program's ring buffers and perf event arrays after each call.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::{EbpfInstance, EbpfProgram};
use crate::environment::Environment;
use crate::notes::{EventSource, Notes};
use crate::protocol::ProgramSpec;

/// The reader of a program's records. Each instance has a clone.
#[derive(Clone)]
pub struct EventReader {
    /// Each with its position among the program's maps.
    maps: Vec<(usize, Arc<EventSource>)>,
    shows: bool,
}

impl EventReader {
    #[inline(never)]
    pub fn new<E: Environment>(spec: &ProgramSpec<'_>, program: &EbpfProgram<E>) -> Self {
        let maps = program.maps().enumerate().filter(|(_, (_, map))| map.kind.has_records());
        let maps = maps.map(|(index, (name, _))| {
            let (program, map) = (spec.name.into(), name.into());
            (index, Arc::new(EventSource { program, map, has_lost_one: AtomicBool::new(false) }))
        });
        EventReader { maps: maps.collect(), shows: spec.options.shows_events }
    }

    /// Takes the records of the call that has just ended.
    #[inline]
    pub fn read<E: Environment>(&self, instance: &mut EbpfInstance<E>, notes: &mut Notes) {
        if self.shows && !self.maps.is_empty() || instance.context().state.has_submitted {
            self.read_all(instance, notes);
        }
    }

    fn read_all<E: Environment>(&self, instance: &mut EbpfInstance<E>, notes: &mut Notes) {
        let context = instance.context_mut();
        let (environment, submissions) =
            (context.environment, mem::take(&mut context.state.submissions));
        context.state.has_submitted = false;
        let mut take = |(_, source): &(usize, Arc<EventSource>)| {
            let show = |record: &[u8]| {
                if self.shows {
                    notes.event(environment, source, record);
                }
            };
            instance.map(&source.map).is_some_and(|mut map| map.take_record(show).is_ok())
        };
        for index in submissions {
            self.maps.iter().find(|map| map.0 == index).map(&mut take);
        }
        // What was not noted has lost only its order among the other maps' records.
        self.maps.iter().for_each(|map| while take(map) {});

        for (_, source) in self.maps.iter().filter(|_| self.shows) {
            let has_lost_one = instance.map(&source.map).is_some_and(|it| it.lost_records() > 0);
            if has_lost_one && !source.has_lost_one.swap(true, Relaxed) {
                notes.loss(environment, source);
            }
        }
    }
}
