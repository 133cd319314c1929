//! Protobuf's text format into a tree, without a schema.
//!
//! No crate serves: those with a text parser need descriptors and refuse Triton's usual `input [ ... ]`.

const DEEPEST: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub struct Field {
    pub name: String,
    pub line: usize,
    pub value: Value,
}

/// A list is read as its field repeated.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// A number, a boolean or an enum's name.
    Word(String),
    Text(String),
    Message(Vec<Field>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Problem {
    pub line: usize,
    pub what: String,
    pub fix: String,
}

pub type Parsed<T> = Result<T, Problem>;

pub fn parse(text: &str) -> Parsed<Vec<Field>> {
    Parser { rest: text, line: 1 }.fields(None, 0)
}

struct Parser<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Parser<'a> {
    fn problem<T>(&self, what: impl Into<String>) -> Parsed<T> {
        Err(Problem { line: self.line, what: what.into(), fix: "fix it as protobuf's text format has it".into() })
    }

    fn unexpected<T>(&mut self, wanted: &str) -> Parsed<T> {
        match self.peek() {
            _ if self.rest.starts_with("${") => self.unfilled(self.rest),
            Some(found) => self.problem(format!("expected {wanted}, and found `{found}`")),
            None => self.problem(format!("expected {wanted}, and the file ends")),
        }
    }

    fn unfilled<T>(&self, from: &str) -> Parsed<T> {
        let name: String = from[2..].chars().take_while(|&c| c.is_alphanumeric() || c == '_').take(60).collect();
        let what = format!("`${{{name}}}` is an unfilled placeholder");
        Err(Problem { line: self.line, what, fix: "fill the template in, as it is for Triton".into() })
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        (self.rest, self.line) = (rest, self.line + taken.matches('\n').count());
        taken
    }

    fn take_while(&mut self, keep: impl Fn(char) -> bool) -> &'a str {
        self.advance(self.rest.find(|c| !keep(c)).unwrap_or(self.rest.len()))
    }

    /// The next character that is neither space nor comment.
    fn peek(&mut self) -> Option<char> {
        while {
            self.take_while(char::is_whitespace);
            self.rest.starts_with('#')
        } {
            self.take_while(|c| c != '\n');
        }
        self.rest.chars().next()
    }

    fn eat(&mut self, sign: char) -> bool {
        self.peek() == Some(sign) && !self.advance(1).is_empty()
    }

    fn fields(&mut self, close: Option<char>, depth: usize) -> Parsed<Vec<Field>> {
        if depth > DEEPEST {
            return self.problem(format!("messages are nested more than {DEEPEST} deep"));
        }
        let mut fields = Vec::new();
        while self.peek() != close {
            let (line, name) = (self.line, self.take_while(|c| c.is_ascii_alphanumeric() || c == '_'));
            if name.is_empty() || name.len() > 200 {
                return self.unexpected(
                    &close.map_or("a field's name".into(), |close| format!("a field's name or `{close}`")),
                );
            }
            let has_colon = self.eat(':');
            let is_list = self.eat('[');
            let mut more = !(is_list && self.eat(']'));
            while more {
                self.peek();
                let line = if is_list { self.line } else { line };
                fields.push(Field { name: name.into(), line, value: self.value(has_colon, depth)? });
                more = is_list && !self.eat(']');
                if more && !self.eat(',') {
                    return self.unexpected("`,` or `]`");
                }
            }
            let _ = self.eat(',') || self.eat(';');
        }
        self.advance(close.map_or(0, char::len_utf8));
        Ok(fields)
    }

    fn value(&mut self, has_colon: bool, depth: usize) -> Parsed<Value> {
        for (open, close) in [('{', '}'), ('<', '>')] {
            if self.eat(open) {
                return self.fields(Some(close), depth + 1).map(Value::Message);
            }
        }
        if !has_colon {
            return self.unexpected("`:` or `{`");
        }
        let mut text = None::<String>;
        while let Some(quote @ ('"' | '\'')) = self.peek() {
            let text = text.get_or_insert_default();
            let from = text.len();
            self.quoted(quote, text)?;
            text[from..].find("${").map_or(Ok(()), |at| self.unfilled(&text[from + at..]))?;
        }
        if let Some(text) = text {
            return Ok(Value::Text(text));
        }
        let sign = if self.eat('-') { "-" } else { "" };
        self.peek();
        match self.take_while(|c| c.is_ascii_alphanumeric() || "_.+-".contains(c)) {
            "" => self.unexpected("a value"),
            word => Ok(Value::Word(format!("{sign}{word}"))),
        }
    }

    fn quoted(&mut self, quote: char, text: &mut String) -> Parsed<()> {
        self.advance(1);
        loop {
            text.push_str(self.take_while(|c| c != quote && c != '\\' && c != '\n'));
            match self.rest.chars().next() {
                Some('\\') => text.push(self.escape()?),
                Some(end) if end == quote => {
                    self.advance(1);
                    return Ok(());
                }
                _ => return self.problem("a string is not closed on its line"),
            }
        }
    }

    fn escape(&mut self) -> Parsed<char> {
        self.advance(1);
        let (skipped, radix, most_digits) = match self.rest.chars().next() {
            Some('0'..='7') => (0, 8, 3),
            Some('x' | 'X') => (1, 16, 2),
            Some('u') => (1, 16, 4),
            Some('U') => (1, 16, 8),
            other => {
                let meaning = other
                    .and_then(|c| "abfnrtv?\\'\"".find(c))
                    .and_then(|at| "\x07\x08\x0c\n\r\t\x0b?\\'\"".chars().nth(at));
                let Some(meaning) = meaning else { return self.problem("a string has an unknown escape") };
                self.advance(1);
                return Ok(meaning);
            }
        };
        self.advance(skipped);
        let digits = self.advance(self.rest.chars().take(most_digits).take_while(|c| c.is_digit(radix)).count());
        match u32::from_str_radix(digits, radix) {
            Ok(code) => Ok(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)),
            Err(_) => self.problem("a string has an escape without digits"),
        }
    }
}

impl Field {
    pub fn problem(&self, what: impl Into<String>, fix: impl Into<String>) -> Problem {
        Problem { line: self.line, what: what.into(), fix: fix.into() }
    }

    pub fn message(&self) -> Parsed<&[Field]> {
        match &self.value {
            Value::Message(fields) => Ok(fields),
            _ => {
                Err(self
                    .problem(format!("`{}` is not a message", self.name), format!("write `{} {{ ... }}`", self.name)))
            }
        }
    }

    /// Empty unless the value is a bare word.
    pub fn word(&self) -> &str {
        if let Value::Word(word) = &self.value { word } else { "" }
    }

    /// In decimal, `0x` hexadecimal or leading-zero octal.
    pub fn integer(&self, least: i64, most: i64) -> Parsed<i64> {
        let (sign, digits) = self.word().strip_prefix('-').map_or((1, self.word()), |digits| (-1, digits));
        let (radix, digits) = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
            Some(digits) => (16, digits),
            None => (if digits.starts_with('0') { 8 } else { 10 }, digits),
        };
        let has_second_sign = digits.starts_with(['+', '-']);
        match i64::from_str_radix(digits, radix) {
            Ok(size) if !has_second_sign && (least..=most).contains(&(sign * size)) => Ok(sign * size),
            _ => Err(self.problem(
                format!("`{}` has a value that is not allowed", self.name),
                format!("write a whole number from {least} to {most}"),
            )),
        }
    }

    pub fn count(&self, least: usize, most: usize) -> Parsed<usize> {
        self.integer(least as i64, most as i64).map(|count| count as usize)
    }

    pub fn flag(&self) -> Parsed<bool> {
        match self.word() {
            "true" | "True" | "t" | "1" => Ok(true),
            "false" | "False" | "f" | "0" => Ok(false),
            _ => Err(self.problem(format!("`{}` is not a boolean", self.name), "write `true` or `false`")),
        }
    }

    /// By name or by number; `names` are in the order of their numbers.
    pub fn choice<'n>(&self, names: &[&'n str]) -> Parsed<&'n str> {
        let by_number = || names.get(self.word().parse::<usize>().ok()?);
        names.iter().find(|name| **name == self.word()).or_else(by_number).copied().ok_or_else(|| {
            self.problem(format!("`{}` has an unknown value", self.name), format!("use one of {}", names.join(", ")))
        })
    }
}
