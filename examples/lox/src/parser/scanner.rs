//! From text to tokens.

const KEYWORDS: [&str; 16] = [
    "and", "class", "else", "false", "for", "fun", "if", "nil", "or", "print", "return", "super",
    "this", "true", "var", "while",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword or punctuation, which its text names.
    Symbol,
    Identifier,
    Number,
    String,
    /// What is no token, and why.
    Error(&'static str),
    #[default]
    End,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Token<'s> {
    pub kind: TokenKind,
    pub text: &'s str,
    /// The line on which it ends.
    pub line: u32,
}

pub struct Scanner<'s> {
    rest: &'s str,
    line: u32,
}

/// The length of the longest start of `text` whose bytes all pass `test`.
fn span(text: &str, test: impl Fn(&u8) -> bool) -> usize {
    text.bytes().take_while(test).count()
}

fn number_length(text: &str) -> usize {
    let whole = span(text, u8::is_ascii_digit);
    match text[whole..].strip_prefix('.').map(|rest| span(rest, u8::is_ascii_digit)) {
        Some(fraction @ 1..) => whole + 1 + fraction,
        _ => whole,
    }
}

impl<'s> Scanner<'s> {
    pub fn new(source: &'s str) -> Self {
        Scanner { rest: source, line: 1 }
    }

    fn take(&mut self, length: usize) -> &'s str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.line += taken.matches('\n').count() as u32;
        taken
    }

    /// Leaves nothing more to scan.
    pub fn give_up(&mut self) {
        self.rest = "";
    }

    pub fn next_token(&mut self) -> Token<'s> {
        loop {
            self.take(span(self.rest, u8::is_ascii_whitespace));
            if !self.rest.starts_with("//") {
                break;
            }
            self.take(span(self.rest, |&byte| byte != b'\n'));
        }
        let rest = self.rest;
        let (kind, length) = match rest.chars().next() {
            None => (TokenKind::End, 0),
            Some('0'..='9') => (TokenKind::Number, number_length(rest)),
            Some('a'..='z' | 'A'..='Z' | '_') => {
                let length = span(rest, |&byte| byte.is_ascii_alphanumeric() || byte == b'_');
                let is_keyword = KEYWORDS.contains(&&rest[..length]);
                (if is_keyword { TokenKind::Symbol } else { TokenKind::Identifier }, length)
            }
            Some('"') => match rest[1..].find('"') {
                Some(inside) => (TokenKind::String, inside + 2),
                None => (TokenKind::Error("Unterminated string."), rest.len()),
            },
            Some('!' | '=' | '<' | '>') if rest[1..].starts_with('=') => (TokenKind::Symbol, 2),
            Some(first) if "(){},.-+;/*!=<>".contains(first) => (TokenKind::Symbol, 1),
            Some(first) => (TokenKind::Error("Unexpected character."), first.len_utf8()),
        };
        Token { kind, text: self.take(length), line: self.line }
    }
}
