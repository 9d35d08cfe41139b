//! The handler of `get_call_graph`. Runs on the analysis pool.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::response_budget::ResponseBudget;
use super::target::{find_target_symbol, get_file_gaps};
use crate::analysis::cache::FactCache;
use crate::analysis::context::AnalysisContext;
use crate::analysis::facts::{Access, Role, Usage, split_path};
use crate::analysis::loader::{load_file_facts, open_project};
use crate::analysis::project::Project;
use crate::analysis::resolver::{Resolver, Site, SymbolRef};
use crate::analysis::source::display_path;
use crate::bail;
use crate::error::Error;
use crate::protocol::analysis::{AnalysisGaps, Call, CallGraph, GetCallGraph};
use crate::search::SearchIndex;
use crate::workspace::RequestContext;

pub fn get_call_graph(
    request: GetCallGraph,
    context: &RequestContext,
    cache: &'static FactCache,
    index: &'static SearchIndex,
) -> Result<CallGraph, Error> {
    let context = &AnalysisContext::new(context, cache, index);
    let file = context.scope.check_readable(&request.file_path)?;
    let facts = load_file_facts(context, &file)?;
    let declarations = &facts.declarations;
    let symbol =
        declarations.symbol(find_target_symbol(declarations, &file, &request.symbol, request.definition_line)?);

    let project = open_project(context, &Project::find_root(context, &file));
    project.insert_declarations(file.as_ref(), declarations);
    let resolver = Resolver::new(&project);
    let Some(unit) = resolver.load_unit(file.as_ref()) else {
        bail!(Unsupported, "The language of {file} is not supported.")
    };

    let (mut callees, mut unresolved, mut budget) = (Vec::new(), Vec::new(), ResponseBudget::new(context));
    let (mut listed_calls, mut definitions) = (HashSet::default(), HashMap::default());
    for call in facts.usages.iter().filter(|usage| usage.role == Role::Call && symbol.span.contains(&usage.position)) {
        project.check()?;
        let name = call.path.unwrap_or(call.name);
        if !listed_calls.insert((name, call.line)) {
            continue;
        }
        let site = Site::new(&unit, call.position, call.line);
        let cache_key = (name, call.access, call.receiver, call.argument_count, site.scope);
        let definition =
            definitions.entry(cache_key).or_insert_with(|| resolve_callee(&resolver, site, &call)).as_ref();
        let static_path = get_static_path(&call);
        let module_hint = find_module_hint(&project, site, &static_path);
        let is_builtin = static_path.first().is_some_and(|first| unit.language.builtins.contains(first));
        if definition.is_none() && module_hint.is_none() && is_builtin {
            continue;
        }
        let display_file = |callee: &SymbolRef| {
            if Rc::ptr_eq(&callee.unit, &unit) { "<same_file>".into() } else { display_path(&callee.unit.file) }
        };
        let entry = Call {
            name: name.to_owned(),
            line: call.line,
            resolved_file: definition.map(display_file),
            resolved_line: definition.map(|callee| callee.symbol().line),
            resolved_kind: definition.map(|callee| callee.symbol().kind),
            module_hint,
        };
        if !budget.try_add(&entry) {
            break;
        }
        if definition.is_some() { callees.push(entry) } else { unresolved.push(entry) }
    }
    project.check()?;
    Ok(CallGraph {
        symbol: request.symbol,
        file: file.to_string(),
        line: symbol.line,
        kind: symbol.kind,
        count: callees.len(),
        callees,
        unresolved,
        gaps: AnalysisGaps { truncation: budget.truncation, ..get_file_gaps(declarations, &file) },
    })
}

fn resolve_callee(resolver: &Resolver<'_>, site: Site<'_>, call: &Usage<&str>) -> Option<SymbolRef> {
    let callee = resolver.resolve_usage(site, call)?.into_symbol()?;
    (!callee.symbol().is_variable()).then(|| resolver.find_definition(callee))
}

/// Returns the segments of the callee, or none if it starts with a local variable or an expression.
fn get_static_path<'a>(call: &Usage<&'a str>) -> Vec<&'a str> {
    match call.access {
        Access::Bare | Access::Member => split_path(call.path.unwrap_or(call.name)).collect(),
        _ => Vec::new(),
    }
}

/// Returns the module, as written, from which the start of `path` is imported.
fn find_module_hint(project: &Project, site: Site<'_>, path: &[&str]) -> Option<String> {
    let path: Vec<_> = path.iter().map(|name| name.trim_end_matches('!')).collect();
    let (index, _) = site.unit.find_import(project, site.scope, &path)?;
    Some(site.unit.declarations.imports[index].module.to_string())
}
