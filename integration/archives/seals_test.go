package archives

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// listed is a line of `archive ls --json`.
type listed struct {
	URL, Path, Digest, Seal string
	First, Next             uint64
	FirstTime               time.Time `json:"first-time"`
	LastTime                time.Time `json:"last-time"`
}

func (s store) list(t *testing.T, n *cluster.Node, url string) (all []listed) {
	t.Helper()
	for line := range strings.Lines(s.output(t, n, "archive", "ls", "--json", url)) {
		var one listed
		cluster.Must(t, json.Unmarshal([]byte(line), &one))
		all = append(all, one)
	}
	return all
}

func wantExit(t *testing.T, what string, err error, code int) {
	t.Helper()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != code {
		t.Errorf("%s: got %v, and want exit code %d", what, err, code)
	}
}

func sha256sum(t *testing.T, command string) string {
	t.Helper()
	printed, err := exec.CommandContext(t.Context(), "sh", "-c", command+" | sha256sum").Output()
	cluster.Must(t, err)
	return strings.Fields(string(printed))[0]
}

var archiveObjects = []string{"manifest.json", "index", partName("", 0)}

// contents returns the objects of a small archive.
func (s store) contents(t *testing.T, dir string) map[string][]byte {
	objects := map[string][]byte{}
	for _, name := range archiveObjects {
		objects[name] = s.read(t, filepath.Join(dir, name))
	}
	return objects
}

func (s store) overwrite(t *testing.T, dir string, objects map[string][]byte) {
	for name, data := range objects {
		cluster.Must(t, s.put(filepath.Join(dir, name), data))
	}
}

// rotateSeries writes two records to a log and rotates it, some times, and returns the names that it has rotated to.
func rotateSeries(t *testing.T, n *cluster.Node, name string, times int) (names []string) {
	for i := range times {
		cluster.Must(t, cluster.AppendTo(n.Path(name), fmt.Sprintf("day %d\n", i)))
		cluster.Must(t, cluster.AppendTo(n.Path(name), "and more\n"))
		names = append(names, fmt.Sprintf("%s.%d", name, i))
		cluster.SetAttrs(t, n.Path(name), "rotate="+filepath.Base(names[i]))
	}
	return names
}

func TestASealVouchesForASeries(t *testing.T) {
	const length = 6
	t.Parallel()
	s := s3Store(t)
	n := s.start(t, 3).Nodes[0]
	cluster.SetAttrs(t, n.Mount, "archive-on-close=default")
	began := time.Now()
	names := rotateSeries(t, n, "audit", length)
	n.MustCLI(t, "wait", n.Path(names[length-1]), "archived", "--timeout=5m")
	seal := cluster.Attr(t, n.Path(names[length-1]), "seal")

	archives := s.list(t, n, s.root)
	if len(archives) != length {
		t.Fatalf("the archives are %+v", archives)
	}
	table := s.output(t, n, "archive", "ls", s.root)
	var dirs []string
	var originals []map[string][]byte
	for i, a := range archives {
		if a.Path != names[i] || a.First != uint64(2*i) || a.FirstTime.Before(began) || !a.LastTime.After(a.FirstTime) {
			t.Errorf("archive %d is %+v, and should be of %s, after %v", i, a, names[i], began)
		}
		began = a.LastTime
		cluster.WantText(t, table, a.LastTime.Format("2006-01-02T15:04:05.000Z")+"  "+a.Path)
		sum := sha256sum(t, "cat "+n.Path(names[i]))
		if attr := cluster.Attr(t, n.Path(names[i]), "digest"); attr != sum || a.Digest != sum {
			t.Errorf("sha256sum gives %s for %s; its digest is %s, and its archive's %s", sum, names[i], attr, a.Digest)
		}
		dirs = append(dirs, pathOf(t, a.URL))
		originals = append(originals, s.contents(t, dirs[i]))
	}

	verify := func() error { return s.run(n, io.Discard, "archive", "verify", s.root, "--seal", seal) }
	cluster.WantText(t, s.output(t, n, "archive", "verify", s.root, "--seal", strings.ToUpper(seal)), "audit.0: that is the first log of its series")
	cluster.WantText(t, s.output(t, n, "archive", "verify", archives[length-1].URL, "--seal", seal), "a chain of 6 archives")
	for _, bad := range []string{"", seal[1:], "z" + seal[1:]} {
		wantExit(t, "a malformed seal", s.run(n, io.Discard, "archive", "verify", s.root, "--seal", bad), 2)
	}

	// Another log has a whole and valid archive with the same record numbers, which is what a forger would make.
	other := strings.Replace(s.root, "?", "/other?", 1)
	cluster.Must(t, errors.Join(cluster.AppendTo(n.Path("forged"), "day X\n"), cluster.AppendTo(n.Path("forged"), "and more\n")))
	forged := s.contents(t, pathOf(t, strings.TrimSpace(n.MustCLI(t, "export", n.Path("forged"), other, "--wait"))))
	for i, dir := range dirs {
		next := (i + 1) % length
		for what, tamper := range map[string]func(){
			"changing a byte of": func() {
				part := append([]byte{}, originals[i][partName("", 0)]...)
				part[len(part)-6] ^= 1
				s.overwrite(t, dir, map[string][]byte{partName("", 0): part})
			},
			"forging":  func() { s.overwrite(t, dir, forged) },
			"swapping": func() { s.overwrite(t, dir, originals[next]) },
			"reordering": func() {
				s.overwrite(t, dir, originals[next])
				s.overwrite(t, dirs[next], originals[i])
			},
			"dropping": func() { s.output(t, n, "archive", "rm", archives[i].URL) },
		} {
			tamper()
			wantExit(t, fmt.Sprintf("%s archive %d", what, i), verify(), 9)
			if what != "dropping" {
				wantExit(t, fmt.Sprintf("%s archive %d, with no seal", what, i), s.run(n, io.Discard, "archive", "verify", archives[i].URL), 9)
			}
			s.overwrite(t, dir, originals[i])
			s.overwrite(t, dirs[next], originals[next])
		}
	}
	cluster.Must(t, verify())

	for _, name := range names[:2] {
		cluster.SetAttrs(t, n.Path(name), "expire.after=1s")
	}
	cluster.Eventually(t, func() error {
		if left := s.list(t, n, s.root); len(left) != length-2+1 {
			return fmt.Errorf("the store has %+v", left)
		}
		return nil
	})
	cluster.WantText(t, s.output(t, n, "archive", "verify", s.root, "--seal", seal), "has expired")
	s.output(t, n, "archive", "rm", archives[2].URL)
	wantExit(t, "dropping the oldest after an expiry", verify(), 9)
	s.output(t, n, "archive", "verify", s.root, "--seal", seal, "--since", archives[3].FirstTime.Format(time.RFC3339Nano))
	wantExit(t, "a second rm", s.run(n, io.Discard, "archive", "rm", archives[2].URL), 3)
}

func TestDigestsAndSealsAgreeWithOrdinaryTools(t *testing.T) {
	cluster.Need(t, "zstd")
	t.Parallel()
	s := fileStore(t)
	c := s.start(t, 1)
	n := c.Nodes[0]
	log := n.Path("log")
	cluster.Must(t, cluster.AppendTo(n.Path("open"), "x"))
	closedLog(t, log, noise(2*partBytes+12345))
	sum := sha256sum(t, "cat "+log)
	cluster.Eventually(t, cluster.AttrIs(log, "digest", sum))
	for path, name := range map[string]string{n.Path("open"): "digest", log: "seal"} {
		if value, err := cluster.GetAttr(path, name); !errors.Is(err, syscall.ENODATA) {
			t.Errorf("%s of %s is %q, %v; want ENODATA", name, path, value, err)
		}
	}
	n.MustCLI(t, "archive", log)
	dir := pathOf(t, awaitArchived(t, c, n, "log"))
	cluster.Must(t, cluster.AttrIs(log, "digest", sum)())
	cluster.Must(t, cluster.AttrIs(log, "digest", sha256sum(t, "zstd -dc "+dir+"/*.zst"))())
	cluster.Must(t, cluster.AttrIs(log, "seal", sha256sum(t, "cat "+dir+"/manifest.json"))())
}
