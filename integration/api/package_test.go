package api

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

var packages = flag.Bool("packages", false, "build and try the .deb, `go install`, and a module that imports this one, all from the last commit")

// firstExample is the README's first example, with the waits that a script needs and a person does not.
const firstExample = `
tlogfs serve --data ./data --mount ./mnt >serve.out &
until grep -q ready serve.out; do kill -0 $!; sleep 0.05; done
echo started >> mnt/app.log
tail -n 1 mnt/app.log
chmod a-w mnt/app.log
cat mnt/app.log@since=10m,follow
setfattr -n user.tlog.archive mnt/app.log
tlogfs wait mnt/app.log archived --timeout 1m
getfattr --only-values -n user.tlog.state mnt/app.log
kill $!
wait $!
`

const importer = `package main

import (
	"context"
	"fmt"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api"
	"github.com/tlogfs/tlogfs/engine/api/socket"
	"github.com/tlogfs/tlogfs/engine/client"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	ctx := context.Background()
	node := must(engine.Open(ctx, engine.Config{DataDir: "data"}))
	defer node.Close()
	go api.NewServer(node).Serve(must(socket.Listen(socket.Path("data"))))
	c := must(client.Dial(ctx, client.Config{Socket: socket.Path("data")}))
	must(must(c.Path("log").OpenWriter(ctx, client.WriterOptions{Create: true})).Append(ctx, []byte("imported")))
	log := must(node.Session().Find(ctx, "log", engine.FindOptions{}))
	fmt.Print(string(must(must(log.OpenReader(ctx, engine.View{})).Next(ctx)).Data))
}
`

func TestPackages(t *testing.T) {
	if !*packages {
		t.Skip("needs -packages")
	}
	group := get(cluster.NewGroup(""))(t)
	t.Cleanup(func() { must(t, group.Close()) })
	at := func(name string) string { return filepath.Join(group.Dir, name) }
	script := func(t *testing.T, dir, text string, env ...string) string {
		t.Helper()
		must(t, os.MkdirAll(at(dir), 0o755))
		cmd := group.Command("bash", "-euc", text)
		cmd.Dir = at(dir)
		cmd.Env = append(cmd.Env, env...)
		got := execute(t, cmd, "")
		if got.code != 0 {
			t.Fatalf("%s\nexit code %d: %s", text, got.code, got.stderr)
		}
		return got.stdout
	}
	try := func(t *testing.T, dir, bin string) {
		must(t, group.DetachAtClose(at(dir+"/mnt")))
		path := "PATH=" + at(bin) + ":/usr/bin:/bin"
		wantEqual(t, script(t, dir, firstExample, path), "started\nstarted\narchived")
		wantText(t, script(t, dir, "tlogfs version", path), "tlogfs v")
	}
	checkout := strings.TrimSpace(string(get(exec.Command("git", "rev-parse", "--show-toplevel").Output())(t)))
	script(t, ".", `git clone --quiet "file://$CHECKOUT" clone`, "CHECKOUT="+checkout)

	t.Run("deb", func(t *testing.T) {
		script(t, "clone", "scripts/package.sh "+runtime.GOARCH)
		// Installing into a separate root leaves the machine's packages alone. That root lacks fuse3, so dependencies are forced.
		script(t, "root", "mkdir -p var/lib/dpkg && dpkg --root=. --log=/dev/null --force-depends,script-chrootless,not-root --install ../clone/dist/*.deb",
			"PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
		wantText(t, script(t, "root", "go version -m usr/bin/tlogfs; cat usr/lib/systemd/system/tlogfs.service"), "CGO_ENABLED=0", "Type=notify")
		try(t, "from-deb", "root/usr/bin")
	})
	t.Run("go install", func(t *testing.T) {
		// GOFLAGS restores Go's default, which this machine's settings may override.
		script(t, "clone", "go install ./cmd/tlogfs", "GOBIN="+at("bin"), "GOFLAGS=-buildvcs=auto")
		try(t, "from-source", "bin")
	})
	t.Run("another module", func(t *testing.T) {
		wantEqual(t, script(t, "module", `printf %s "$SOURCE" >main.go
			go mod init example.com/importer
			go mod edit -require github.com/tlogfs/tlogfs@v0.0.0 -replace github.com/tlogfs/tlogfs=../clone
			go run -mod=mod .`, "SOURCE="+importer), "imported")
	})
}
