package archives

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

// site changes and describes a cluster's files. Its methods report failures and go on, so any goroutine may call them.
type site struct {
	*client.Client
	t *testing.T
}

func siteOf(t *testing.T, n *cluster.Node) site {
	c, err := client.Dial(t.Context(), client.Config{Socket: n.Socket()})
	cluster.Must(t, err)
	t.Cleanup(func() { c.Close() })
	return site{c, t}
}

func (s site) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Error(err)
	}
}

func (s site) mkdir(name string, mode uint32) {
	_, err := s.Path(name).Mkdir(s.t.Context(), mode)
	s.check(err)
}

// write appends each record by itself, to a log that it makes if need be.
func (s site) write(name string, records ...string) {
	ctx := s.t.Context()
	w, err := s.Path(name).OpenWriter(ctx, client.WriterOptions{Create: true})
	if s.check(err); err != nil {
		return
	}
	for _, record := range records {
		_, err := w.Append(ctx, []byte(record))
		s.check(err)
	}
	s.check(w.Close(ctx))
}

// set takes NAME=VALUE, without the prefix of control attributes.
func (s site) set(name string, attrs ...string) {
	s.t.Helper()
	for _, attr := range attrs {
		key, value, _ := strings.Cut(attr, "=")
		s.check(s.Path(name).SetXattr(s.t.Context(), meta.ControlPrefix+key, value))
	}
}

func (s site) close(name string) { s.check(s.Path(name).CloseLog(s.t.Context())) }

func (s site) await(name, what string, met func(*client.Info) bool) {
	s.check(cluster.WaitFor(cluster.Patience, func() error {
		if info, err := s.Path(name).Stat(s.t.Context()); err != nil || !met(info) {
			return errors.Join(err, fmt.Errorf("%q is not %s", name, what))
		}
		return nil
	}))
}

func (s site) awaitArchived(name string) {
	s.await(name, "archived", func(info *client.Info) bool { return info.State == "archived" })
}

// samples each make some logs whose names begin with a prefix. Together they make ten.
var samples = []func(s site, name string){
	func(s site, name string) { // open, with pointers, settings, attributes and another owner
		s.write(name, "one\n", "", "\x00\xff", "four\n")
		s.set(name, "pointer.behind=1", "pointer.é=end", "framing=lines", "retain.age=400d", "rotate.bytes=1GiB", "on-failure=close")
		s.check(s.Path(name).SetXattr(s.t.Context(), "user.note\xfe", "any\x00\xff%41"))
		s.check(s.Path(name).SetAttr(s.t.Context(), client.Attrs{Mode: new(uint32(0o620))}))
		if os.Getuid() == 0 {
			s.check(s.Path(name).SetAttr(s.t.Context(), client.Attrs{UID: new(uint32(1234)), GID: new(uint32(5678))}))
		}
	},
	func(s site, name string) { // empty, open and closed
		s.write(name + " open")
		s.write(name + " closed")
		s.close(name + " closed")
	},
	func(s site, name string) { // closed and protected, and not archived although the next one would be
		s.write(name, name)
		s.close(name)
		s.set(name, "expire.after=500d", "protect=400d", "archive-on-close=default", "replicas=1")
	},
	func(s site, name string) { // closed, and to be archived later
		s.write(name, name)
		s.set(name, "archive-on-close=default", "archive.after=7d")
		s.close(name)
	},
	func(s site, name string) { // a series that is archived, closed and open, and has lost its start and its middle
		s.write(name)
		s.set(name, "archive-on-close=default")
		for i := range 5 {
			if i == 4 {
				s.check(s.Path(name).RemoveXattr(s.t.Context(), meta.ControlPrefix+"archive-on-close"))
			}
			s.write(name, "a\n", fmt.Sprintln(i))
			s.set(name, fmt.Sprintf("rotate=%s.%d", path.Base(name), 9-i))
		}
		s.write(name, "last\n")
		s.awaitArchived(name + ".6")
		s.check(errors.Join(s.Path(name+".9").Remove(s.t.Context()), s.Path(name+".7").Remove(s.t.Context())))
		s.set(name, "pointer.in-an-archive=7", "pointer.at-a-cut=10", "pointer.done=end")
	},
	func(s site, name string) { // trimmed
		s.write(name, strings.Repeat("x", 5000))
		s.set(name, "retain.max-bytes=4096")
		s.await(name, "trimmed", func(info *client.Info) bool { return info.First > 0 })
		s.write(name, "kept\n")
	},
}

// makeTree fills a new directory with at least some number of logs.
func (s site) makeTree(dir string, logs int) {
	s.mkdir(dir, 0o2751)
	odd := []string{"plain", "é %41?#\"\\", "\xff\n\x1b[0m", strings.Repeat("n", 255), "..."}
	for _, name := range odd {
		s.mkdir(dir+"/"+name, 0o1770)
	}
	var making errgroup.Group
	making.SetLimit(8)
	for round := range (logs + 9) / 10 {
		for i, sample := range samples {
			making.Go(func() error {
				sample(s, fmt.Sprintf("%s/%s/%d-%d\xfd", dir, odd[(round+i)%len(odd)], round, i))
				return nil
			})
		}
	}
	s.check(making.Wait())
	for _, name := range []string{"x@json@json", "x@json", "x"} { // Each would be a view of the next.
		s.write(dir+"/"+name, name)
	}
	for name, target := range map[string]string{"link": "x", "dangling": "/no/\xff/such", "up": ".."} {
		_, err := s.Path(dir+"/"+name).Symlink(s.t.Context(), target)
		s.check(err)
	}
	s.mkdir(dir+"/plain/empty", 0o500)
	s.set(dir+"/plain", "ack=pipelined", "expire.after=30d", "protect=90d")
	s.set(dir, "rotate.every=1d", "archive-on-close=default")
	s.check(s.Path(dir).SetXattr(s.t.Context(), "user.top", "1"))
	if s.t.Failed() {
		s.t.FailNow()
	}
}

// picture has all that a restore is to keep, under each path.
type picture map[string]string

func (s site) picture(dir string) picture {
	p := picture{}
	var mu sync.Mutex
	var looking errgroup.Group
	looking.SetLimit(8)
	series := map[uint64][]string{}
	var walk func(name string, info *client.Info)
	walk = func(name string, info *client.Info) {
		looking.Go(func() error {
			text, err := s.describe(info)
			mu.Lock()
			defer mu.Unlock()
			p[name] = text
			return err
		})
		if info.GetKind() == client.Log {
			series[info.Lineage] = append(series[info.Lineage], name)
		} else if info.GetKind() == client.Directory {
			entries, err := s.ID(info.Id).List(s.t.Context())
			s.check(err)
			for _, entry := range entries {
				walk(name+"/"+entry.Name, entry)
			}
		}
	}
	top, err := s.Path(dir).Stat(s.t.Context())
	cluster.Must(s.t, err)
	walk(".", top)
	cluster.Must(s.t, looking.Wait())
	for _, names := range series {
		p["the series of "+names[0]] = fmt.Sprintf("%q", names)
	}
	return p
}

func (s site) describe(info *client.Info) (string, error) {
	ctx, file := s.t.Context(), s.ID(info.Id)
	text := fmt.Sprintf("%v %q mode %o owner %d:%d mtime %v", info.GetKind(), info.Target, info.Mode, info.Uid, info.Gid, info.Mtime.AsTime())
	if info.GetKind() == client.Symlink {
		return text, nil
	}
	names, err := file.ListXattrs(ctx)
	if err != nil {
		return "", err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, meta.ControlPrefix) })
	if info.GetKind() == client.Directory {
		for _, setting := range meta.SettingNames() {
			names = append(names, meta.ControlPrefix+setting)
		}
	}
	for _, name := range names {
		value, err := file.GetXattr(ctx, name)
		if err != nil && !errors.Is(err, errcode.NoAttribute) {
			return "", err
		}
		text += fmt.Sprintf(" %q=%q", name, value)
	}
	if info.GetKind() == client.Directory {
		return text, nil
	}
	status, err := file.Status(ctx)
	if err != nil {
		return "", err
	}
	text += fmt.Sprintf(" %s %d-%d at %d %v", info.State, info.First, info.Next, info.BaseOffset, status.Settings)
	for _, pointer := range status.Pointers {
		text += fmt.Sprintf(" pointer %s=%d", pointer.Name, pointer.Record)
	}
	records, err := s.hashRecords(file)
	return text + " records " + records, err
}

// hashRecords covers the numbers, offsets, times, writers and bytes of a log's records.
func (s site) hashRecords(log client.File) (string, error) {
	reader, err := log.Read(s.t.Context(), client.View{})
	if err != nil {
		return "", err
	}
	defer reader.Close()
	hash := sha256.New()
	for {
		r, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Sprintf("%.8x", hash.Sum(nil)), nil
		} else if err != nil {
			return "", err
		}
		fmt.Fprintln(hash, r.Number, r.Offset, r.Time.UnixNano(), r.Node, r.UID, len(r.Data))
		hash.Write(r.Data)
	}
}

func (want picture) check(t *testing.T, got picture) {
	t.Helper()
	all := maps.Clone(want)
	maps.Copy(all, got)
	differences := 0
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if got[name] != want[name] && differences < 10 {
			differences++
			t.Errorf("%q is\n%s\nand should be\n%s", name, got[name], want[name])
		}
	}
}
