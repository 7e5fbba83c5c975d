//! Parses a file, and keeps of its tree what `syntax` describes. The grammars agree on most names of fields.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tree_sitter::{Node as Tree, ParseOptions, ParseState, Parser};

use crate::languages::{Grammar, Role};
use crate::syntax::{Assign, Block, Call, Choice, Closure, File, Function, Jump, JumpKind, Loop, Node, Span, Try};
use crate::words::{self, identifiers};
use crate::{ACCEPTANCE, Language, MOST_DEPTH, Reason, libraries};

/// A grammar can take very long to recover from errors.
const PARSES_WITHIN: Duration = Duration::from_secs(10);

/// A parser for one grammar.
pub struct Reader {
    grammar: &'static Grammar,
    parser: Parser,
    roles: Vec<Role>,
}

struct Lowering<'a> {
    reader: &'a Reader,
    source: &'a str,
    text: Vec<u8>,
    functions: Vec<Function>,
    acceptances: Vec<usize>,
    /// The function that is being read, and what waits for the next function or loop.
    current: usize,
    decorators: Vec<Span>,
    label: Span,
    depth: usize,
    is_too_deep: bool,
}

impl Reader {
    pub fn new(grammar: &'static Grammar) -> Self {
        let (language, mut parser) = ((grammar.parser)(), Parser::new());
        parser.set_language(&language).expect("the grammars are built for this tree-sitter");
        Self { grammar, parser, roles: grammar.role_table(&language) }
    }

    pub fn read(&mut self, source: &str) -> Result<File, Reason> {
        let (began, language) = (Instant::now(), self.grammar.language);
        let mut goes_on = |_: &ParseState| {
            if began.elapsed() < PARSES_WITHIN { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let mut bytes = |at: usize, _| source.as_bytes().get(at..).unwrap_or_default();
        self.parser.reset();
        let tree =
            self.parser.parse_with_options(&mut bytes, None, Some(ParseOptions::new().progress_callback(&mut goes_on)));
        let tree = tree.ok_or(Reason::DoesNotParse)?;
        let mut lowering = Lowering {
            reader: self,
            source,
            text: source.into(),
            functions: vec![Function { span: 0..source.len(), ..Function::default() }],
            acceptances: Vec::new(),
            current: 0,
            decorators: Vec::new(),
            label: 0..0,
            depth: 0,
            is_too_deep: false,
        };
        let top = lowering.block(Some(tree.root_node()));
        let Lowering { text, mut functions, acceptances, is_too_deep, .. } = lowering;
        // Macros make errors in most files of C, around which the rest is sound.
        let is_partial = tree.root_node().has_error() && language != Language::C;
        match (is_too_deep, functions.len()) {
            (true, _) => return Err(Reason::TooDeep),
            (_, 1) if is_partial => return Err(Reason::DoesNotParse),
            _ if !is_partial => functions[0].body = top,
            _ => {}
        }
        let lines = [0].into_iter().chain(source.match_indices('\n').map(|(at, _)| at + 1)).collect();
        let (text, libraries) =
            (String::from_utf8(text).map_err(|_| Reason::DoesNotParse)?, libraries::imported(language, source));
        Ok(File { language, text, lines, functions, acceptances, libraries, is_partial })
    }
}

fn children(node: Tree<'_>) -> Vec<Tree<'_>> {
    node.named_children(&mut node.walk()).collect()
}

/// The first of these fields that it has.
fn field<'a>(node: Tree<'a>, names: &[&str]) -> Option<Tree<'a>> {
    names.iter().find_map(|name| node.child_by_field_name(name))
}

fn span(node: Option<Tree>) -> Span {
    node.map_or(0..0, |node| node.byte_range())
}

impl Lowering<'_> {
    fn role(&self, node: Tree) -> Role {
        self.reader.roles.get(usize::from(node.kind_id())).copied().unwrap_or(Role::Other)
    }

    fn block<'t>(&mut self, nodes: impl IntoIterator<Item = Tree<'t>>) -> Block {
        let mut block = Block::new();
        nodes.into_iter().for_each(|node| self.add(node, &mut block));
        block
    }

    /// Every child but some. Each node is visited once, so that no string or comment is left in the text.
    fn add_children(&mut self, node: Tree, except: &[Option<Tree>], out: &mut Block) {
        let mut cursor = node.walk();
        node.named_children(&mut cursor).filter(|it| !except.contains(&Some(*it))).for_each(|it| self.add(it, out));
    }

    fn add(&mut self, node: Tree, out: &mut Block) {
        self.is_too_deep |= self.depth == MOST_DEPTH;
        if self.is_too_deep {
            return;
        }
        self.depth += 1;
        match self.role(node) {
            Role::Literal => self.blank(node, b'"'),
            Role::Comment => {
                let is_acceptance = self.source[node.byte_range()]
                    .split_once(ACCEPTANCE)
                    .is_some_and(|(_, rest)| !rest.starts_with(char::is_alphabetic));
                self.acceptances.extend(is_acceptance.then(|| node.start_byte()));
                self.blank(node, b' ');
            }
            Role::Function => self.function(node, self.name_of(node)),
            Role::Closure => self.lone_closure(node, out),
            Role::Decorator => {
                self.add_children(node, &[], &mut Block::new());
                self.decorators.push(node.byte_range());
            }
            Role::Call | Role::Send => self.call(node, out),
            Role::If => self.choose(node, out),
            Role::Switch => self.switch(node, out),
            Role::While | Role::DoWhile | Role::For | Role::ForEach => self.repeat(node, out),
            Role::Try => self.attempt(node, out),
            Role::Break => self.jump(node, JumpKind::Break, out),
            Role::Continue => self.jump(node, JumpKind::Continue, out),
            Role::Return => self.jump(node, JumpKind::Return, out),
            Role::Throw => self.jump(node, JumpKind::Throw, out),
            Role::Goto => self.jump(node, JumpKind::Goto, out),
            Role::Labeled => {
                self.label = span(node.named_child(0));
                out.push(Node::Label(self.label.clone()));
                self.add_children(node, &[], out);
                self.label = 0..0;
            }
            Role::Assign | Role::Step => self.assign(node, out),
            _ if node.named_child_count() > 0 => self.add_children(node, &[], out),
            _ => {}
        }
        self.depth -= 1;
    }

    fn blank(&mut self, node: Tree, mark: u8) {
        let bytes = &mut self.text[node.byte_range()];
        bytes.iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
        for end in [0, bytes.len().saturating_sub(1)] {
            bytes.get_mut(end).into_iter().filter(|byte| **byte != b'\n').for_each(|byte| *byte = mark);
        }
    }

    /// C has it inside its declarators.
    fn name_of(&self, node: Tree) -> Span {
        let declarators = std::iter::successors(field(node, &["declarator"]), |it| field(*it, &["declarator"]));
        span(field(node, &["name"]).or(declarators.last()))
    }

    fn function(&mut self, node: Tree, name: Span) {
        let (outer, body) = (std::mem::replace(&mut self.current, self.functions.len()), field(node, &["body"]));
        let list = std::iter::successors(Some(node), |it| field(*it, &["declarator"]))
            .find_map(|it| field(it, &["parameters"]));
        let parameters = list.map(children).unwrap_or_default().into_iter().chain(field(node, &["parameter"]));
        let name_in = |it: Tree| span(field(it, &["name", "pattern", "declarator", "left"]).or(Some(it)));
        let parameters = parameters.filter(|it| self.role(*it) != Role::Comment).map(name_in).collect();
        let receiver = span(field(node, &["receiver"]).and_then(|it| field(it.named_child(0)?, &["name"])));
        let before = std::mem::take(&mut self.decorators);
        let head =
            Function { span: node.byte_range(), name, parameters, receiver, outer: Some(outer), ..Function::default() };
        self.functions.push(head);
        self.add_children(node, &[body], &mut Block::new());
        // Those of a class or a field stand further back.
        let mut decorators = std::mem::take(&mut self.decorators);
        let mut start = node.start_byte();
        for decorator in before.into_iter().rev() {
            if self.text.get(decorator.end..start).is_some_and(|gap| gap.trim_ascii().is_empty()) {
                start = decorator.start;
                decorators.push(decorator);
            }
        }
        let body = self.block(body);
        if !node.has_error() || self.reader.grammar.language == Language::C {
            (self.functions[self.current].body, self.functions[self.current].decorators) = (body, decorators);
        }
        self.current = outer;
    }

    fn closure(&mut self, node: Tree) -> Closure {
        let mut body = Block::new();
        self.add_children(node, &[], &mut body);
        Closure { span: node.byte_range(), body, is_on_failure: false }
    }

    /// In JavaScript, one that is given a name is a function like any other.
    fn lone_closure(&mut self, node: Tree, out: &mut Block) {
        let holder = node.parent().filter(|_| self.reader.grammar.language == Language::JavaScript);
        let name = span(holder.and_then(|holder| field(holder, &["name", "left", "key"])).filter(|it| *it != node));
        let text = &self.source[name.clone()];
        let last = name.end - text.rsplit('.').next().unwrap_or_default().len()..name.end;
        if self.source[last.clone()].strip_prefix("on").is_some_and(words::is_failure_event) {
            out.push(Node::Closure(Closure { is_on_failure: true, ..self.closure(node) }));
        } else if name.is_empty() || text.contains(['"', '\'', '`']) {
            out.push(Node::Closure(self.closure(node)));
        } else {
            self.function(node, last);
        }
    }

    fn call(&mut self, node: Tree, out: &mut Block) {
        let (is_send, list) = (self.role(node) == Role::Send, field(node, &["arguments"]));
        let sent = field(node, &["value"]).filter(|_| is_send);
        self.add_children(node, &[list, sent], out);
        let given = list.map(|it| if self.role(it) == Role::Other { children(it) } else { vec![it] });
        let (mut arguments, mut closures) = (Vec::new(), Vec::new());
        for argument in given.unwrap_or_default().into_iter().chain(sent) {
            match self.role(argument) {
                Role::Closure => closures.push(self.closure(argument)),
                _ => self.add(argument, out),
            }
            arguments.extend((self.role(argument) != Role::Comment).then(|| argument.byte_range()));
        }
        let head = field(node, &["function", "name", "constructor", "type", "macro", "channel"]);
        let callee = node.start_byte()..head.map_or(node.start_byte(), |it| it.end_byte());
        let named = head.map(|it| field(it, &["function"]).filter(|_| it.kind() == "generic_function").unwrap_or(it));
        let name = span(named.map(|it| field(it, &["attribute", "property", "field", "name"]).unwrap_or(it)));
        let event = arguments.first().map(|first| &self.source[first.clone()]).filter(|it| it.starts_with(['"', '\'']));
        let is_on_failure = event.is_some_and(|event| words::is_failure_event(event.trim_matches(['"', '\''])));
        out.push(Node::Call(Call {
            span: node.byte_range(),
            callee,
            name,
            arguments,
            closures,
            is_send,
            is_on_failure,
        }));
    }

    fn choose(&mut self, node: Tree, out: &mut Block) {
        let mut others: Vec<_> = node.children_by_field_name("alternative", &mut node.walk()).collect();
        let then = field(node, &["consequence"]);
        self.add_children(node, &others.iter().copied().map(Some).chain([then]).collect::<Vec<_>>(), out);
        let mut arms = vec![(span(field(node, &["condition"])), self.block(then))];
        // Python lists its `elif`s side by side, and the others nest them.
        let last = others.pop_if(|last| last.kind() != "elif_clause");
        for other in others {
            let then = field(other, &["consequence"]);
            self.add_children(other, &[then], out);
            arms.push((span(field(other, &["condition"])), self.block(then)));
        }
        arms.push((0..0, self.block(last)));
        out.push(Node::Choice(Choice { subject: None, arms, takes_break: false }));
    }

    fn switch(&mut self, node: Tree, out: &mut Block) {
        let (grammar, body) = (self.reader.grammar, field(node, &["body"]));
        let parts =
            children(node).into_iter().filter(|it| Some(*it) != body).chain(body.map(children).unwrap_or_default());
        let mut arms = Vec::new();
        for part in parts {
            if self.role(part) != Role::Case {
                self.add(part, out);
                continue;
            }
            let pattern = field(part, grammar.patterns)
                .or_else(|| part.named_child(0).filter(|it| self.role(*it) == Role::Pattern));
            let mut block = Block::new();
            self.add_children(part, &[], &mut block);
            arms.push((
                Some(span(pattern)).filter(|it| !["default", "_"].contains(&&self.source[it.clone()])).unwrap_or(0..0),
                block,
            ));
        }
        // Where cases run on into the next, an empty one is another label of it.
        let runs_on = matches!(grammar.language, Language::C | Language::Java | Language::JavaScript);
        arms.retain(|(_, block)| !(runs_on && block.is_empty()));
        let is_exhaustive = grammar.language == Language::Rust || node.kind() == "select_statement";
        if !is_exhaustive && arms.iter().all(|(pattern, _)| !pattern.is_empty()) {
            arms.push((0..0, Block::new()));
        }
        let subject = field(node, &["value", "condition", "subject"]).map(|it| it.byte_range());
        out.push(Node::Choice(Choice { subject, arms, takes_break: grammar.switch_takes_break }));
    }

    fn repeat(&mut self, node: Tree, out: &mut Block) {
        let (body, otherwise) = (field(node, &["body"]), field(node, &["alternative"]));
        let first = node.named_child(0).filter(|it| Some(*it) != body && self.role(*it) != Role::Comment);
        let own_label = first.filter(|it| it.kind() == "label");
        let label = Some(span(own_label)).filter(|it| !it.is_empty()).unwrap_or(std::mem::take(&mut self.label));
        // Go has its clauses in a node of their own, and a lone condition in no field.
        let is_go = self.reader.grammar.language == Language::Go;
        let clause = first.filter(|it| is_go && it.kind().ends_with("_clause")).unwrap_or(node);
        let condition = field(clause, &["condition"]).or(first.filter(|_| is_go && clause == node));
        let over = field(clause, &["right", "value"]).filter(|_| condition.is_none());
        let start = field(clause, &["initializer", "init"]).or(over);
        out.extend(self.block(start));
        let mut head = Block::new();
        self.add_children(clause, &[body, otherwise, start], &mut head);
        if clause != node {
            self.add_children(node, &[body, Some(clause)], &mut head);
        }
        let each = over.map(|over| (span(field(clause, &["left", "name", "pattern"])), over.byte_range()));
        let (body, otherwise) = (self.block(body), self.block(otherwise));
        let looped = Loop { span: node.byte_range(), label, condition: span(condition), head, each, body, otherwise };
        out.push(Node::Loop(looped.into()));
    }

    fn attempt(&mut self, node: Tree, out: &mut Block) {
        let (body, handlers, otherwise, finally) = Default::default();
        let mut whole = Try { body, handlers, otherwise, finally };
        for part in children(node) {
            match self.role(part) {
                Role::Catch => {
                    let body = field(part, &["body"]).or(children(part).pop());
                    let types = part.start_byte()..span(body).start.max(part.start_byte());
                    whole.handlers.push((types, self.block(children(part))));
                }
                Role::Else => self.add(part, &mut whole.otherwise),
                Role::Finally => self.add(part, &mut whole.finally),
                _ => self.add(part, &mut whole.body),
            }
        }
        out.push(Node::Try(whole));
    }

    fn jump(&mut self, node: Tree, kind: JumpKind, out: &mut Block) {
        self.add_children(node, &[], out);
        let label = node.named_child(0).filter(|it| it.kind().contains("label") || it.kind() == "statement_identifier");
        let is_java =
            self.reader.grammar.language == Language::Java && matches!(kind, JumpKind::Break | JumpKind::Continue);
        out.push(Node::Jump(Jump {
            span: node.byte_range(),
            kind,
            label: span(label.or(node.named_child(0).filter(|_| is_java))),
        }));
    }

    fn assign(&mut self, node: Tree, out: &mut Block) {
        let otherwise = field(node, &["alternative"]);
        self.add_children(node, &[otherwise], out);
        let target = span(field(node, &["left", "name", "pattern", "declarator", "argument"]).or(node.named_child(0)));
        let value = span(field(node, &["right", "value"]));
        let (name, operator) = (&self.source[target.clone()], &self.source[span(field(node, &["operator"]))]);
        let is_own = |text: &str| {
            identifiers(text).any(|it| Some(it) == identifiers(name).last()) && text.contains(['+', '-', '*'])
        };
        let is_step = self.role(node) == Role::Step
            || operator.len() > 1
            || (value.len() < 80 && is_own(&self.source[value.clone()]));
        // Rust's `let … else`
        if otherwise.is_some() {
            let arms = vec![(target.clone(), Block::new()), (0..0, self.block(otherwise))];
            out.push(Node::Choice(Choice { subject: None, arms, takes_break: false }));
        }
        out.push(Node::Assign(Assign { target, value, is_step }));
    }
}
