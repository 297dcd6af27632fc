package upgrade

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"golang.org/x/sys/unix"
)

const (
	// idleDir holds the files that must stay exactly as they are. The load and the locks use other directories.
	idleDir = "idle"

	stuckLog        = idleDir + "/archiving"
	unreplicatedLog = idleDir + "/unreplicated"

	// sampleRecords of sampleRecord fill several segments.
	sampleRecords = 12
)

func sampleRecord(number int) string { return strings.Repeat(fmt.Sprintln("record", number), 300) }

// sampleText returns the bytes of a sample log from a record on.
func sampleText(first int) string {
	var text strings.Builder
	for number := first; number < sampleRecords; number++ {
		text.WriteString(sampleRecord(number))
	}
	return text.String()
}

// create makes an empty log with attributes, each NAME=VALUE.
func (u *upgrade) create(path string, attrs ...string) {
	u.t.Helper()
	cluster.Must(u.t, os.WriteFile(path, nil, 0o644))
	cluster.SetAttrs(u.t, path, attrs...)
}

func (u *upgrade) appendSample(path string) {
	u.t.Helper()
	for number := range sampleRecords {
		cluster.Must(u.t, cluster.AppendTo(path, sampleRecord(number)))
	}
}

// createSample makes a log with attributes, and then appends the sample records.
func (u *upgrade) createSample(path string, attrs ...string) {
	u.t.Helper()
	u.create(path, attrs...)
	u.appendSample(path)
}

func (u *upgrade) closeLog(path string) {
	u.t.Helper()
	cluster.Must(u.t, os.Chmod(path, 0o444))
}

// trim has retention remove the log's first records.
func (u *upgrade) trim(path string) {
	u.t.Helper()
	cluster.SetAttrs(u.t, path, "retain.records=1")
	u.awaitTrim(path)
}

func (u *upgrade) awaitTrim(path string) {
	u.t.Helper()
	cluster.Eventually(u.t, func() error {
		status, err := cluster.StatusOf(path)
		if err == nil && status.First == 0 {
			return fmt.Errorf("%s has not been trimmed", path)
		}
		return err
	})
	// The first release trims whole segments only, so the new build would go on from there.
	cluster.SetAttrs(u.t, path, "retain.records=1000")
}

func (u *upgrade) archiveRoot() string { return filepath.Join(u.Dir, "archive") }

// blockedDestination is a file where the stuck archive needs a directory.
func (u *upgrade) blockedDestination() string { return filepath.Join(u.archiveRoot(), "blocked") }

// fill makes files in every state through the old build, and notes how they look.
func (u *upgrade) fill() {
	cluster.Must(u.t, os.Mkdir(u.Nodes[0].Path(idleDir), 0o755))
	u.fillLifeCycle(u.Nodes[0].Path(idleDir))
	u.fillAttributes(u.Nodes[1].Path(idleDir))
	u.fillNames(u.Nodes[2].Path(idleDir))

	// No step wipes n2, so the only replica of this log is safe there.
	cluster.Eventually(u.t, func() error {
		dir := u.Node("n2").Path("staging")
		cluster.Must(u.t, os.RemoveAll(dir))
		cluster.Must(u.t, os.Mkdir(dir, 0o755))
		cluster.SetAttrs(u.t, dir, "replicas=1")
		u.createSample(dir + "/log")
		return cluster.AttrIs(dir+"/log", "nodes", "n2")()
	})
	cluster.Must(u.t, os.Rename(u.Node("n2").Path("staging/log"), u.Node("n2").Path(unreplicatedLog)))
	cluster.Must(u.t, os.Remove(u.Node("n2").Path("staging")))

	u.awaitReplicas()
	u.expect(idleDir)
}

func (u *upgrade) fillLifeCycle(dir string) {
	t := u.t
	u.createSample(dir + "/open")
	cluster.Must(t, cluster.AppendTo(dir+"/large-record", strings.Repeat("0123456789", 100_000)))
	u.create(dir + "/empty")
	u.create(dir + "/closed-empty")
	u.closeLog(dir + "/closed-empty")
	u.createSample(dir + "/closed")
	u.closeLog(dir + "/closed")

	u.createSample(dir+"/archived", "archive-on-close=default")
	u.closeLog(dir + "/archived")
	cluster.Eventually(t, cluster.AttrIs(dir+"/archived", "state", "archived"))

	u.createSample(dir+"/archiving", "archive-on-close=file://"+u.blockedDestination())
	cluster.Must(t, os.RemoveAll(u.blockedDestination()))
	cluster.Must(t, os.WriteFile(u.blockedDestination(), nil, 0o644))
	u.closeLog(dir + "/archiving")
	u.awaitStuckArchive()

	u.createSample(dir + "/exported")
	u.Nodes[0].MustCLI(t, "export", dir+"/exported", "--from=2", "--timeout=1m")

	u.createSample(dir + "/trimmed")
	u.trim(dir + "/trimmed")

	u.createSample(dir+"/rotated", "pointer.behind=start", "retain.age=30d")
	cluster.SetAttrs(t, dir+"/rotated", "rotate=rotated.1")
	cluster.Must(t, cluster.AppendTo(dir+"/rotated", "after the rotation\n"))

	for _, name := range []string{"/deleted", "/recreated", "/replaced", "/replacement"} {
		u.createSample(dir + name)
	}
	cluster.Must(t, os.Remove(dir+"/deleted"))
	cluster.Must(t, os.Remove(dir+"/recreated"))
	cluster.Must(t, cluster.AppendTo(dir+"/recreated", "the second log of this name\n"))
	cluster.Must(t, os.Rename(dir+"/replacement", dir+"/replaced"))
}

func (u *upgrade) fillAttributes(dir string) {
	t := u.t
	u.createSample(dir + "/pointers")
	cluster.SetAttrs(t, dir+"/pointers", "pointer.first=start", "pointer.Middle one=5", "pointer.last=end", "pointer.released=1")
	cluster.Must(t, cluster.RemoveAttr(dir+"/pointers", "pointer.released"))

	// The pointer keeps retention from trimming this log.
	u.createSample(dir+"/held", "pointer.holder=start", "retain.records=1")

	settings := []string{
		"on-failure=repair", "ack=pipelined", "framing=lines", "archive-on-close=default", "protect=until-archived",
		"retain.bytes=1GiB", "retain.records=1000000", "retain.age=2 weeks", "retain.max-bytes=10GiB",
	}
	u.createSample(dir+"/settings", settings...)
	cluster.Must(t, os.Mkdir(dir+"/inheriting", 0o755))
	cluster.SetAttrs(t, dir+"/inheriting", settings...)
	cluster.SetAttrs(t, dir+"/inheriting", "replicas=5")
	u.createSample(dir + "/inheriting/log")

	u.createSample(dir + "/stored")
	for _, path := range []string{dir + "/stored", dir + "/inheriting"} {
		for name, value := range map[string]string{"user.text": "a value", "user.empty": "", "user.binary": "\x00\xff\n"} {
			cluster.Must(t, unix.Setxattr(path, name, []byte(value), 0))
		}
		cluster.Must(t, os.Chtimes(path, time.Unix(1e9, 1), time.Unix(1e9, 2)))
		if os.Geteuid() == 0 {
			cluster.Must(t, os.Chown(path, 4242, 4343))
		}
	}
	cluster.Must(t, os.Chmod(dir+"/stored", 0o640))
	cluster.Must(t, os.Chmod(dir+"/inheriting", 0o770|os.ModeSetgid|os.ModeSticky))
}

func (u *upgrade) fillNames(dir string) {
	t := u.t
	for _, name := range []string{"with space", "new\nline", "not-utf8-\xff\xfe", "журнал", "-dash", "getty@tty1.log", strings.Repeat("n", maxNameBytes)} {
		cluster.Must(t, cluster.AppendTo(dir+"/"+name, name))
	}
	cluster.Must(t, os.MkdirAll(dir+"/a/b/empty", 0o750))
	u.createSample(dir + "/a/b/log")
	cluster.Must(t, os.Rename(dir+"/a/b", dir+"/moved"))
	cluster.Must(t, os.Remove(dir+"/a"))
	for name, target := range map[string]string{"to-log": "moved/log", "to-dir": "moved", "dangling": "/no/such/\xff"} {
		cluster.Must(t, os.Symlink(target, dir+"/"+name))
	}
}

// awaitStuckArchive waits until the job of the stuck archive has run and failed.
func (u *upgrade) awaitStuckArchive() {
	cluster.Eventually(u.t, func() error {
		status, err := cluster.StatusOf(u.Nodes[0].Path(stuckLog))
		if err == nil && (status.State != "archiving" || status.Archive.Error == "") {
			return fmt.Errorf("the log is %s, and its archive is %+v", status.State, status.Archive)
		}
		return err
	})
}

// finishStuckArchive checks that the new build finishes the job that the old build began.
func (u *upgrade) finishStuckArchive() {
	n := u.Nodes[0]
	cluster.Eventually(u.t, cluster.AttrIs(n.Path(stuckLog), "state", "archived"))
	cluster.WantText(u.t, cluster.Attr(u.t, n.Path(stuckLog), "archived-to"), u.blockedDestination())
	cluster.WantText(u.t, n.MustCLI(u.t, "archive", "verify", "file://"+u.archiveRoot()), "as it is of version 1")
	text, err := os.ReadFile(n.Path(stuckLog))
	cluster.Must(u.t, err)
	cluster.Eventually(u.t, cluster.AttrIs(n.Path(stuckLog), "digest", fmt.Sprintf("%x", sha256.Sum256(text))))

	got := takeSnapshot(u.t, n, stuckLog)
	for _, name := range []string{"state", "archived-to", "archive"} {
		key := property{stuckLog, name}
		u.expected[key] = got[key]
	}
}

// checkOldLogsStillWork checks that the new build acts on the states, settings and pointers that the old build stored.
func (u *upgrade) checkOldLogsStillWork() {
	t := u.t
	dir := u.Nodes[0].Path(idleDir)
	cluster.Must(t, cluster.AppendTo(dir+"/open", "more\n"))
	cluster.Must(t, cluster.Holds(dir+"/open", sampleText(0)+"more\n")())
	cluster.WantError(t, "appending to a closed log", cluster.AppendTo(dir+"/closed", "more\n"), syscall.EPERM)
	cluster.Must(t, cluster.Holds(dir+"/pointers@pointer=Middle one", sampleText(5))())
	cluster.WantError(t, "removing a log that a pointer needs", os.Remove(dir+"/pointers"), syscall.EBUSY)
	cluster.WantError(t, "removing a protected log", os.Remove(dir+"/settings"), syscall.EPERM)

	cluster.Must(t, cluster.RemoveAttr(dir+"/held", "pointer.holder"))
	u.awaitTrim(dir + "/held")

	cluster.Must(t, cluster.AppendTo(dir+"/inheriting/new", "one\ntwo\n"))
	cluster.Must(t, cluster.AttrIs(dir+"/inheriting/new", "next", "2")())
	u.closeLog(dir + "/settings")
	cluster.Eventually(t, cluster.AttrIs(dir+"/settings", "state", "archived"))
	cluster.Must(t, cluster.Holds(dir+"/settings", sampleText(0))())
}

// expect notes how a file, or a directory and all below it, looks now.
func (u *upgrade) expect(name string) {
	maps.Copy(u.expected, takeSnapshot(u.t, u.Nodes[0], name))
}
