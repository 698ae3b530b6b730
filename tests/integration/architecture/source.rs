//! Reduces Rust source to what the rules look at: paths, identifiers and strings.
//!
//! It works on tokens and not on a syntax tree, so that it also sees the arguments of macros.

use std::collections::BTreeMap;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use super::NOT_CLOUDS;

/// The names by which clap takes help text, as a method or as a key of an attribute.
const HELP_KEYS: &[&str] =
    &["help", "long_help", "about", "long_about", "before_help", "after_help", "after_long_help"];
const ITEM_KEYWORDS: &[&str] = &["struct", "enum", "trait", "type", "fn", "const", "static"];

/// A module's path below the crate's root, such as `["cluster", "plan"]`.
pub type ModulePath = Vec<String>;

pub struct Crate {
    pub modules: BTreeMap<ModulePath, Module>,
}

#[derive(Default)]
pub struct Module {
    pub file: String,
    /// Each leaf of a `use` tree, and each path with `::` in the code.
    pub paths: Vec<WrittenPath>,
    /// The names of the items that the module defines.
    pub items: Vec<String>,
    /// The identifiers and strings, in the order of the source.
    pub tokens: Vec<Token>,
}

pub struct WrittenPath {
    pub line: usize,
    pub segments: Vec<String>,
    /// The name that a `use` brings into scope, or `*`. None for a path in the code.
    pub binding: Option<String>,
}

pub struct Token {
    pub line: usize,
    pub text: String,
    pub is_string: bool,
}

impl Crate {
    pub fn read(root: &Path) -> Self {
        let (mut files, mut pending) = (Vec::new(), vec![root.join("src")]);
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let name = path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
                files.push((name, std::fs::read_to_string(path).unwrap()));
            }
        }
        Self::parse(files.iter().map(|(name, text)| (&**name, &**text)))
    }

    /// Each file is its name, such as `src/cli/mod.rs`, and its text.
    pub fn parse<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut parser = Parser::default();
        for (file, text) in files.into_iter().filter(|(file, _)| *file != "src/main.rs") {
            let parts = file.trim_end_matches(".rs").split('/').skip(1);
            let path = parts.filter(|part| !["mod", "lib"].contains(part)).map(String::from);
            let tokens = text.parse().unwrap_or_else(|error| panic!("{file}: {error}"));
            parser.scan(file, &path.collect(), tokens);
        }
        let Parser { mut modules, test_modules } = parser;
        modules.retain(|path, _| !test_modules.iter().any(|test| path.starts_with(test)));
        Self { modules }
    }

    pub fn clouds(&self) -> Vec<&str> {
        let folders = self.modules.values().filter_map(|module| {
            Some(module.file.strip_prefix("src/provider/")?.split_once('/')?.0)
        });
        let mut clouds = Vec::from_iter(folders.filter(|folder| !NOT_CLOUDS.contains(folder)));
        clouds.dedup();
        clouds
    }
}

#[derive(Default)]
struct Parser {
    modules: BTreeMap<ModulePath, Module>,
    test_modules: Vec<ModulePath>,
}

impl Parser {
    fn scan(&mut self, file: &str, path: &ModulePath, stream: TokenStream) {
        self.modules.entry(path.clone()).or_default().file = file.into();
        let child = |name: &TokenTree| [&path[..], &[name.to_string()]].concat();
        let tokens = Vec::from_iter(stream);
        let mut rest = &tokens[..];
        while let [first, ..] = rest {
            let module = self.modules.get_mut(path).unwrap();
            let length = match rest {
                [_, TokenTree::Group(group), ..] if is(first, "#") && is_cfg_test(group) => {
                    let item = &rest[..length_of_item(rest)];
                    let name = item.windows(2).find(|pair| is(&pair[0], "mod"));
                    self.test_modules.extend(name.map(|pair| child(&pair[1])));
                    item.len()
                }
                _ if let Some(length) = length_of_prose(rest) => length,
                [_, name, TokenTree::Group(body), ..] if is(first, "mod") => {
                    self.scan(file, &child(name), body.stream());
                    3
                }
                // Declaring a child module neither imports it nor counts as naming it.
                [_, _, _, ..] if is(first, "mod") => 3,
                [_, next, ..] if is(first, "use") && !is(next, "<") => {
                    let length = length_up_to(rest, ";");
                    module.add_use_tree(Vec::new(), &rest[1..length]);
                    length
                }
                [TokenTree::Group(group), ..] => {
                    self.scan(file, path, group.stream());
                    1
                }
                [TokenTree::Ident(_), ..] => module.add_identifiers(rest),
                _ => {
                    module.add_token(first);
                    1
                }
            };
            rest = &rest[length..];
        }
    }
}

impl Module {
    fn add_token(&mut self, token: &TokenTree) {
        let (line, text) = (token.span().start().line, token.to_string());
        let quoted = text.split_once('"').and_then(|(_, rest)| rest.rsplit_once('"'));
        match (token, quoted) {
            (TokenTree::Ident(_), _) => self.tokens.push(Token { line, text, is_string: false }),
            (_, Some((inside, _))) => {
                self.tokens.push(Token { line, text: inside.replace("\\n", " "), is_string: true });
            }
            _ => {}
        }
    }

    /// Adds the identifier or the path that `tokens` start with, and returns its length.
    fn add_identifiers(&mut self, tokens: &[TokenTree]) -> usize {
        if let [keyword, TokenTree::Ident(name), ..] = tokens
            && ITEM_KEYWORDS.iter().any(|known| is(keyword, known))
        {
            self.items.push(name.to_string());
        }
        let mut length = 1;
        while let [one, two, TokenTree::Ident(_), ..] = &tokens[length..]
            && is(one, ":")
            && is(two, ":")
        {
            length += 3;
        }
        let names = tokens[..length].iter().step_by(3);
        names.clone().for_each(|name| self.add_token(name));
        if length > 1 {
            let (line, segments) = (tokens[0].span().start().line, names.map(TokenTree::to_string));
            self.paths.push(WrittenPath { line, segments: segments.collect(), binding: None });
        }
        length
    }

    fn add_use_tree(&mut self, mut segments: Vec<String>, tree: &[TokenTree]) {
        let Some(last) = tree.last() else { return };
        let names = tree.iter().filter(|token| matches!(token, TokenTree::Ident(_)));
        names.clone().for_each(|name| self.add_token(name));
        segments.extend(names.take_while(|name| !is(name, "as")).map(TokenTree::to_string));
        if let TokenTree::Group(group) = last {
            for branch in Vec::from_iter(group.stream()).split(|token| is(token, ",")) {
                self.add_use_tree(segments.clone(), branch);
            }
            return;
        }
        let binding = if is(last, "self") { segments.iter().nth_back(1).cloned() } else { None };
        let binding = binding.or_else(|| Some(last.to_string()));
        self.paths.push(WrittenPath { line: last.span().start().line, segments, binding });
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

fn is_cfg_test(attribute: &proc_macro2::Group) -> bool {
    attribute.stream().to_string().replace(' ', "") == "cfg(test)"
}

fn length_up_to(tokens: &[TokenTree], end: &str) -> usize {
    tokens.iter().position(|token| is(token, end)).unwrap_or(tokens.len())
}

/// An item ends with a semicolon or with its body.
fn length_of_item(tokens: &[TokenTree]) -> usize {
    let is_end = |token: &TokenTree| match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        _ => is(token, ";"),
    };
    tokens.iter().position(is_end).map_or(tokens.len(), |at| at + 1)
}

/// If `tokens` start with a doc comment or with help text, returns how many tokens that takes.
/// A constant counts as help text if its name ends with `HELP` or `EXAMPLES`.
fn length_of_prose(tokens: &[TokenTree]) -> Option<usize> {
    let [TokenTree::Ident(first), second, ..] = tokens else { return None };
    let is_help_key = HELP_KEYS.iter().any(|key| first == key);
    let is_help_name = |name: String| name.ends_with("HELP") || name.ends_with("EXAMPLES");
    match second {
        TokenTree::Group(_) if is_help_key => Some(2),
        _ if is(second, "=") && (is_help_key || first == "doc") => Some(3.min(tokens.len())),
        _ if first == "const" && is_help_name(second.to_string()) => {
            Some(length_up_to(tokens, ";"))
        }
        _ => None,
    }
}
