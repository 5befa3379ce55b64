//! A Markdown file, reduced to what the checks look at.

use std::collections::HashSet;

use pulldown_cmark::{BrokenLink, CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

/// Some text of a page, and the line on which it starts.
pub struct Excerpt {
    pub line: usize,
    pub text: String,
}

pub struct CodeBlock {
    /// What follows the opening fence.
    pub language: String,
    pub code: Excerpt,
}

#[derive(Default)]
pub struct Page {
    /// From the root of the repository.
    pub path: String,
    pub anchors: HashSet<String>,
    /// The targets of links and images.
    pub links: Vec<Excerpt>,
    /// What stands between backticks.
    pub spans: Vec<Excerpt>,
    pub blocks: Vec<CodeBlock>,
}

impl Page {
    pub fn parse(path: &str, markdown: &str) -> Page {
        let mut page = Page { path: path.into(), ..Page::default() };
        // A `[text][label]` whose label is not defined becomes a link to that label, and so a dead one.
        let undefined = |link: BrokenLink| {
            let is_explicit = link.link_type == pulldown_cmark::LinkType::Reference;
            is_explicit.then(|| (link.reference.to_string().into(), "".into()))
        };
        let parser = Parser::new_with_broken_link_callback(
            markdown,
            Options::ENABLE_TABLES,
            Some(undefined),
        );
        // The text since the start of the last heading or code block.
        let mut text = String::new();
        for (event, range) in parser.into_offset_iter() {
            let line = || 1 + markdown[..range.start].matches('\n').count();
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&text),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(Excerpt { line: line(), text: dest_url.to_string() });
                }
                Event::Start(Tag::CodeBlock(kind)) => {
                    let language = match kind {
                        CodeBlockKind::Fenced(language) => language.to_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                    let code = Excerpt { line: line(), text: String::new() };
                    page.blocks.push(CodeBlock { language, code });
                    text.clear();
                }
                Event::End(TagEnd::CodeBlock) => {
                    page.blocks.last_mut().expect("it has started").code.text = text.clone();
                }
                Event::Code(code) => {
                    text += &code;
                    page.spans.push(Excerpt { line: line(), text: code.to_string() });
                }
                Event::Text(more) => text += &more,
                _ => {}
            }
        }
        page
    }

    /// Names a heading as GitHub does: in lower case, with hyphens for spaces and no other
    /// punctuation, and with a number if it is a repeat.
    fn add_anchor(&mut self, heading: &str) {
        let mut name = heading.to_lowercase().replace(' ', "-");
        name.retain(|it| it.is_alphanumeric() || it == '-' || it == '_');
        let (mut anchor, mut repeats) = (name.clone(), 0);
        while !self.anchors.insert(anchor) {
            repeats += 1;
            anchor = format!("{name}-{repeats}");
        }
    }

    /// A message about a place in this page.
    pub fn at(&self, excerpt: &Excerpt, message: &str) -> String {
        format!("{}:{}: {message}", self.path, excerpt.line)
    }
}
