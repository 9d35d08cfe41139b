import com.sun.source.tree.*;
import com.sun.source.util.*;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.regex.*;
import java.util.stream.Collectors;
import javax.lang.model.element.*;
import javax.tools.*;

/**
 * Prints what javac finds in the files that stdin lists, as JSON lines. Libraries are found through CLASSPATH.
 *
 * <p>{@code java JavaOracle.java symbols} prints the file, line and name of each type, method and constructor.
 * {@code java JavaOracle.java references COUNT SEED} prints a random sample of those definitions and of the fields,
 * with the lines that refer to each by its name.
 */
public final class JavaOracle extends TreePathScanner<Void, Void> {
    private record Location(String file, long line) {
        String toJson() {
            return "[\"" + file + "\"," + line + "]";
        }
    }

    private record Definition(Element element, String name, String kind, Location location) {}

    private final Trees trees;
    private final List<Definition> definitions = new ArrayList<>();
    private final Map<Element, Set<Location>> references = new HashMap<>();
    private final boolean resolvesNames;
    private CompilationUnitTree unit;
    private String text;

    private JavaOracle(Trees trees, boolean resolvesNames) {
        this.trees = trees;
        this.resolvesNames = resolvesNames;
    }

    public static void main(String[] arguments) throws IOException {
        JavaCompiler compiler = ToolProvider.getSystemJavaCompiler();
        StandardJavaFileManager fileManager = compiler.getStandardFileManager(null, null, StandardCharsets.UTF_8);
        List<String> files = new String(System.in.readAllBytes(), StandardCharsets.UTF_8).lines().toList();
        List<String> options = List.of("-proc:none", "-Xmaxerrs", "1000000", "-XDshould-stop.ifError=FLOW");
        JavacTask task = (JavacTask) compiler.getTask(
                null, fileManager, diagnostic -> {}, options, null, fileManager.getJavaFileObjectsFromStrings(files));
        JavaOracle oracle = new JavaOracle(Trees.instance(task), arguments[0].equals("references"));
        Iterable<? extends CompilationUnitTree> units = task.parse();
        if (oracle.resolvesNames) {
            task.analyze();
        }
        units.forEach(unit -> oracle.scan(unit, null));
        if (oracle.resolvesNames) {
            oracle.printSample(Integer.parseInt(arguments[1]), Long.parseLong(arguments[2]));
        } else {
            oracle.printSymbols();
        }
    }

    private void printSymbols() {
        for (Definition definition : definitions) {
            if (!definition.kind.equals("field")) {
                Location location = definition.location;
                System.out.printf("[\"%s\",%d,\"%s\"]%n", location.file, location.line, definition.name);
            }
        }
    }

    private void printSample(int count, long seed) {
        Collections.shuffle(definitions, new Random(seed));
        for (Definition definition : definitions.subList(0, Math.min(count, definitions.size()))) {
            Set<Location> locations = references.getOrDefault(definition.element, Set.of());
            System.out.printf(
                    "{\"name\":\"%s\",\"kind\":\"%s\",\"file\":\"%s\",\"line\":%d,\"references\":[%s]}%n",
                    definition.name, definition.kind, definition.location.file, definition.location.line,
                    locations.stream().map(Location::toJson).collect(Collectors.joining(",")));
        }
    }

    private int getEnd(Tree tree) {
        return tree == null ? -1 : (int) trees.getSourcePositions().getEndPosition(unit, tree);
    }

    private Location getLocation(int offset) {
        return new Location(unit.getSourceFile().getName(), unit.getLineMap().getLineNumber(offset));
    }

    /** Records {@code tree}, whose name follows the trees {@code preceding}, unless javac has generated it. */
    private void addDefinition(Tree tree, String name, String kind, Tree... preceding) {
        int start = (int) trees.getSourcePositions().getStartPosition(unit, tree);
        for (Tree part : preceding) {
            start = Math.max(start, getEnd(part));
        }
        Matcher matcher = Pattern.compile("(?<![\\w$])" + Pattern.quote(name) + "(?![\\w$])").matcher(text);
        if (!name.isEmpty() && start >= 0 && start < getEnd(tree) && matcher.region(start, getEnd(tree)).find()) {
            Element element = resolvesNames ? trees.getElement(getCurrentPath()) : null;
            definitions.add(new Definition(element, name, kind, getLocation(matcher.start())));
        }
    }

    /** Records a reference to {@code element}, if the text of {@code tree} ends in its name. */
    private void addReference(Tree tree, Element element) {
        if (element == null) {
            return;
        }
        boolean isConstructor = element.getKind() == ElementKind.CONSTRUCTOR;
        String name = (isConstructor ? element.getEnclosingElement() : element).getSimpleName().toString();
        int start = getEnd(tree) - name.length();
        if (start >= 0 && text.startsWith(name, start)) {
            references.computeIfAbsent(element, key -> new LinkedHashSet<>()).add(getLocation(start));
        }
    }

    private Element resolve(Tree child) {
        return trees.getElement(new TreePath(getCurrentPath(), child));
    }

    @Override
    public Void scan(Tree tree, Void unused) {
        if (tree instanceof CompilationUnitTree next && next != unit) {
            unit = next;
            try {
                text = next.getSourceFile().getCharContent(true).toString();
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            return scan(new TreePath(next), unused);
        }
        boolean isName = tree instanceof IdentifierTree || tree instanceof MemberSelectTree;
        if (resolvesNames && (isName || tree instanceof MemberReferenceTree)) {
            addReference(tree, resolve(tree));
        }
        return super.scan(tree, unused);
    }

    @Override
    public Void visitClass(ClassTree tree, Void unused) {
        addDefinition(tree, tree.getSimpleName().toString(), "class", tree.getModifiers());
        return super.visitClass(tree, unused);
    }

    @Override
    public Void visitMethod(MethodTree tree, Void unused) {
        if (tree.getReturnType() != null) {
            addDefinition(tree, tree.getName().toString(), "method", tree.getModifiers(), tree.getReturnType());
        } else if (getCurrentPath().getParentPath().getLeaf() instanceof ClassTree owner) {
            addDefinition(tree, owner.getSimpleName().toString(), "constructor", tree.getModifiers());
        }
        return super.visitMethod(tree, unused);
    }

    @Override
    public Void visitVariable(VariableTree tree, Void unused) {
        if (getCurrentPath().getParentPath().getLeaf() instanceof ClassTree) {
            addDefinition(tree, tree.getName().toString(), "field", tree.getModifiers());
        }
        return super.visitVariable(tree, unused);
    }

    /** A static import refers to every member of that name. */
    @Override
    public Void visitImport(ImportTree tree, Void unused) {
        if (resolvesNames && tree.isStatic() && tree.getQualifiedIdentifier() instanceof MemberSelectTree member
                && resolve(member.getExpression()) instanceof TypeElement owner) {
            for (Element element : owner.getEnclosedElements()) {
                if (element.getSimpleName().equals(member.getIdentifier())) {
                    addReference(member, element);
                }
            }
        }
        return super.visitImport(tree, unused);
    }

    @Override
    public Void visitMemberReference(MemberReferenceTree tree, Void unused) {
        if (resolvesNames && tree.getMode() == MemberReferenceTree.ReferenceMode.NEW) {
            addReference(tree.getQualifierExpression(), trees.getElement(getCurrentPath()));
        }
        return super.visitMemberReference(tree, unused);
    }

    @Override
    public Void visitNewClass(NewClassTree tree, Void unused) {
        if (resolvesNames) {
            Tree name = tree.getIdentifier() instanceof ParameterizedTypeTree type ? type.getType() : tree.getIdentifier();
            addReference(name, resolveConstructor(tree));
        }
        return super.visitNewClass(tree, unused);
    }

    /** For an anonymous class, returns the constructor that its generated constructor calls. */
    private Element resolveConstructor(NewClassTree tree) {
        for (Tree member : tree.getClassBody() == null ? List.<Tree>of() : tree.getClassBody().getMembers()) {
            if (member instanceof MethodTree method && method.getReturnType() == null
                    && method.getBody().getStatements().get(0) instanceof ExpressionStatementTree statement) {
                return resolve(statement.getExpression());
            }
        }
        return trees.getElement(getCurrentPath());
    }
}
