// Prints [file, line, name] for each definition that the TypeScript compiler finds in the files
// that standard input names.
const fs = require("fs");
const ts = require("typescript");

const DECLARATIONS = new Set(
  `FunctionDeclaration ClassDeclaration InterfaceDeclaration TypeAliasDeclaration EnumDeclaration ModuleDeclaration
   MethodDeclaration MethodSignature GetAccessor SetAccessor`.split(/\s+/).map((kind) => ts.SyntaxKind[kind]),
);

function nameOf(node) {
  if (ts.isConstructorDeclaration(node)) {
    return node.getChildren().find((child) => child.kind === ts.SyntaxKind.ConstructorKeyword);
  }
  if (ts.isFunctionExpression(node) || ts.isArrowFunction(node) || ts.isClassExpression(node)) {
    // The compiler's own rule for naming an expression after its variable or property.
    return ts.getAssignedName(node) ?? (ts.isPropertyDeclaration(node.parent) ? node.parent.name : node.name);
  }
  return DECLARATIONS.has(node.kind) ? node.name : undefined;
}

for (const file of fs.readFileSync(0, "utf8").split("\n")) {
  const source = ts.createSourceFile(file, fs.readFileSync(file, "utf8"), ts.ScriptTarget.Latest, true);
  const visit = (node) => {
    const name = nameOf(node);
    if (name) {
      const line = source.getLineAndCharacterOfPosition(name.getStart()).line + 1;
      console.log(JSON.stringify([file, line, name.text ?? name.getText()]));
    }
    ts.forEachChild(node, visit);
  };
  visit(source);
}
