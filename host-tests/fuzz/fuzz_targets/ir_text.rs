//! The IR as text. What parses must print as text that parses and prints the same.

#![no_main]

use stillpoint_codegen::text;
use stillpoint_fuzz::with_memory;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    with_memory(|memory| {
        let reprint = |source: &str| {
            let module = text::parse(source, memory).map_err(|error| error.to_string())?;
            Ok::<_, String>(text::print(&module).to_string())
        };
        if let Ok(printed) = reprint(&String::from_utf8_lossy(input)) {
            assert_eq!(reprint(&printed).as_ref(), Ok(&printed));
        }
    });
});
