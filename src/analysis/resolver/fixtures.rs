//! Finds the pytest fixture that a parameter of a test names. Runs on the thread that serves the request.

use super::paths::Viewpoint;
use super::{Expectation, ResolutionState, Resolver, Site, Target};

impl Resolver<'_> {
    /// Searches the test's class, its file, and the `conftest.py` of each enclosing directory.
    pub(super) fn resolve_fixture(&self, site: Site<'_>, name: &str) -> Option<Target> {
        if let Some(method) = self.find_self_member(site, name, Expectation::PreferValue) {
            return Some(Target::Symbol(method));
        }
        let directories = self.project.get_parent_directory(&site.unit.file).ancestors_in_project();
        let conftest_units = directories.filter_map(|directory| self.load_unit(&directory.find_file("conftest.py")?));
        std::iter::once(site.unit.clone()).chain(conftest_units).find_map(|unit| {
            let state = &mut ResolutionState::new(site, Expectation::PreferValue);
            let fixture = self.resolve_in_scope(&unit, None, name, Viewpoint::Inside, state)?.into_symbol()?;
            fixture.symbol().is_function().then_some(Target::Symbol(fixture))
        })
    }
}
