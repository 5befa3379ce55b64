//! The directive `.map name, type, key size, value size, entries`, with Linux's flags if any follow.

use super::{Scanner, TextAssembler};
use crate::load::image::Referent;
use crate::model::ErrorKind::Syntax;
use crate::model::limits::MAX_MAPS;
use crate::model::{Error, MapDefinition, MapType, within};

const TYPES: &[(&str, MapType)] = &[
    ("array", MapType::ARRAY),
    ("hash", MapType::HASH),
    ("lru_hash", MapType::LRU_HASH),
    ("percpu_array", MapType::PERCPU_ARRAY),
    ("percpu_hash", MapType::PERCPU_HASH),
    ("lru_percpu_hash", MapType::LRU_PERCPU_HASH),
    ("lpm_trie", MapType::LPM_TRIE),
    ("queue", MapType::QUEUE),
    ("stack", MapType::STACK),
    ("ringbuf", MapType::RINGBUF),
    ("perf_event_array", MapType::PERF_EVENT_ARRAY),
    ("devmap", MapType::DEVMAP),
    ("devmap_hash", MapType::DEVMAP_HASH),
    ("cpumap", MapType::CPUMAP),
    ("xskmap", MapType::XSKMAP),
    ("prog_array", MapType::PROG_ARRAY),
    ("array_of_maps", MapType::ARRAY_OF_MAPS),
    ("hash_of_maps", MapType::HASH_OF_MAPS),
];

impl<'s> TextAssembler<'s, '_, '_> {
    #[inline(never)]
    pub(super) fn map(&mut self, scanner: &mut Scanner<'s>) -> Result<(), Error> {
        let name = scanner.name()?;
        scanner.comma()?;
        let Some(&(_, kind)) = TYPES.iter().find(|(word, _)| scanner.eat_word(word)) else {
            return Err(scanner.error("expected a type of map, such as `hash` or `array`"));
        };
        let mut next = || scanner.comma().and_then(|()| scanner.number(32)).map(|it| it as u32);
        let mut definition = MapDefinition::new(kind, next()?, next()?, next()?);
        if scanner.eat(',') {
            definition.flags = scanner.number(32)? as u32;
        }
        definition.check().map_err(|kind| kind.about(name))?;

        let index = self.image.maps.len() as u32;
        within(u64::from(index) + 1, MAX_MAPS, "maps")?;
        if self.labels.insert(name, Referent::Map(index))?.is_some() {
            return Err(Syntax("this label is defined twice").about(name));
        }
        let name = self.image.strings.add(name.as_bytes())?;
        Ok(self.image.maps.push((name, definition))?)
    }
}
