//! All that a program lacks, where linking names only the first.

use core::cell::RefCell;

use stillpoint_mem::{Map, Vec};

use crate::host::{Helpers, Program};
use crate::load::image::Image;
use crate::load::link::{self, Externs};
use crate::model::{Bytecode, ContextLayout, Error, ErrorKind, HelperId, MapType};

impl<'a, C: 'a> Program<'a, C> {
    /// Calls `visit` with each reason for which these `entries` cannot be linked: every helper, extern, map
    /// and setting that is missing or not supported, each once, at its first use. Any other mistake ends the
    /// list. An entry has the context of its section unless one is given, and with none it is the default.
    ///
    /// ```
    /// # use stillpoint_bpf::*;
    /// # use stillpoint_alloc::System;
    /// let image = Image::from_assembly("call 14\ncall 14\ncall far\nexit", &System)?;
    /// let mut lines = Vec::new();
    /// Program::refusals(&image, &Helpers::<()>::new(&System), &[], |error| lines.push(error.line()));
    /// assert_eq!(lines, [Some(1), Some(3)]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn refusals(
        image: &Image,
        helpers: &Helpers<'a, C>,
        entries: &[(&str, Option<ContextLayout>)],
        mut visit: impl FnMut(&Error),
    ) {
        let mut code = Bytecode::new(helpers.memory());
        let lister =
            Lister { helpers, state: RefCell::new((Map::new(helpers.memory()), &mut visit)) };
        let linked = helpers
            .bind(&mut code, &mut Vec::new(helpers.memory()), !image.maps.is_empty())
            .map_err(Error::from)
            .and_then(|()| link::link(image, &lister, &mut entries.iter().copied(), &mut code));
        if let Err(last) = linked {
            visit(&last);
        }
    }
}

/// What tells two lacks apart: a helper's number, a text, and as much of a name as an error has.
type Lack = (u32, &'static str, [u8; 40]);
type Visit<'l> = &'l mut dyn FnMut(&Error);

/// The host's helpers, with the lacks that have been listed.
struct Lister<'l, 'a> {
    helpers: &'l dyn Externs,
    state: RefCell<(Map<'a, Lack, ()>, Visit<'l>)>,
}

impl Externs for Lister<'_, '_> {
    fn helper_named(&self, name: &str) -> Option<HelperId> {
        self.helpers.helper_named(name)
    }

    fn accepts_map(&self, kind: MapType) -> bool {
        self.helpers.accepts_map(kind)
    }

    fn is_for_callx(&self, helper: HelperId) -> bool {
        self.helpers.is_for_callx(helper)
    }

    fn goes_on_after(&self, refusal: &Error) -> bool {
        let (number, text) = match *refusal.kind() {
            ErrorKind::UnknownHelper(number) => (number, ""),
            ErrorKind::UnknownExtern | ErrorKind::UnsupportedMap(_) => (0, ""),
            ErrorKind::Unsupported(why) => (0, why),
            _ => return false,
        };
        let mut name = refusal.subject().unwrap_or_default().bytes();
        let lack = (number, text, [(); 40].map(|()| name.next().unwrap_or(0)));
        let (listed, visit) = &mut *self.state.borrow_mut();
        let earlier = listed.insert(lack, ());
        if earlier == Ok(None) {
            visit(refusal);
        }
        earlier.is_ok()
    }
}
