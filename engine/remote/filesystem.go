package remote

import (
	"context"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

// briefTimeout bounds the calls that have no context.
const briefTimeout = time.Second

func requestBy(op wire.Op, c meta.Caller) *wire.Request {
	return &wire.Request{Op: op, Caller: c.Resolved(), PID: c.PID, Hidden: c.Hidden}
}

func requestAt(op wire.Op, c meta.Caller, at meta.Name) *wire.Request {
	r := requestBy(op, c)
	r.At = at
	return r
}

func requestOn(op wire.Op, c meta.Caller, ref vfs.Ref) *wire.Request {
	r := requestBy(op, c)
	r.Ref = ref
	return r
}

// home is the route of every call that may change a name, so that the change is reported before its answer comes.
func (f *FileSystem) home() *link { return f.pool.choose(nil) }

// near returns the link to where the mount's handles of a log are, or should be. A writer belongs on the leader, and a reader on any replica.
func (f *FileSystem) near(log tlog.ID, writes bool) *link {
	if s := f.site(log); s != nil {
		if l := s.current(); l.usable() {
			return l
		}
	}
	location, known := f.locations.Get(log)
	home := f.home()
	if !known || home == nil {
		return home
	}
	preferred := slices.Concat([]string{location.Leader}, location.Replicas)
	if slices.Contains(location.Replicas, home.node()) && (!writes || location.Leader == "") {
		return home
	}
	return f.pool.choose(preferred)
}

// nearRef is near for a call on a file. A local view is read from a replica even if that has no quorum.
func (f *FileSystem) nearRef(ref vfs.Ref, writes bool) anyLink {
	return func() *link {
		l := f.near(ref.ID, writes)
		if location, known := f.locations.Peek(ref.ID); known && l != nil && optionsOf(ref.View.Options).Local && !slices.Contains(location.Replicas, l.node()) {
			for _, node := range location.Replicas {
				if replica := f.pool.to(node); replica != nil {
					return replica
				}
			}
		}
		return l
	}
}

// optionsOf returns no option for what is no view, or a bad one, which the node refuses.
func optionsOf(options string) view.View {
	if options == "" {
		return view.View{}
	}
	v, _ := view.Parse(options, time.Now())
	return v
}

// ask makes a call that has no handle. The reply is never nil.
func (f *FileSystem) ask(ctx context.Context, r route, request *wire.Request) (*wire.Reply, error) {
	return f.askAs(ctx, r, &invocation{request: request})
}

func (f *FileSystem) askAs(ctx context.Context, r route, in *invocation) (*wire.Reply, error) {
	o, err := f.invoke(ctx, r, in)
	if request := in.request; err != nil {
		f.reasons.note(request.Caller.UID, in, &o, err, request.Ref.ID, request.At.Dir, request.Attempt.Subject)
	}
	if o.reply == nil {
		return &wire.Reply{}, err
	}
	if o.reply.Location != nil && o.reply.Info != nil {
		f.locations.Add(o.reply.Info.ID, o.reply.Location)
	}
	return o.reply, err
}

func (f *FileSystem) do(ctx context.Context, r route, request *wire.Request) error {
	_, err := f.ask(ctx, r, request)
	return err
}

func infoOf(reply *wire.Reply) meta.Info {
	if reply.Info == nil {
		return meta.Info{}
	}
	return *reply.Info
}

func found(reply *wire.Reply, err error) (vfs.Found, error) {
	return vfs.Found{Info: infoOf(reply), Ref: reply.Ref}, err
}

func (f *FileSystem) Root() tlog.ID { return f.pool.first.Load().Root }

func (f *FileSystem) Lookup(ctx context.Context, c meta.Caller, dir tlog.ID, name string) (vfs.Found, error) {
	return found(f.ask(ctx, anyLink(f.home), requestAt(wire.Lookup, c, meta.Name{Dir: dir, Name: name})))
}

// LookupWithoutQuorum finds a local view on any node that has a replica of the log. Every lookup begins
// with it, so it asks no node about any other name while the home has a quorum.
func (f *FileSystem) LookupWithoutQuorum(ctx context.Context, c meta.Caller, dir tlog.ID, name string) (vfs.Found, bool) {
	home := f.home()
	_, options, _ := view.Split(name)
	var links []*link
	switch {
	case home == nil:
	case optionsOf(options).Local:
		links = append([]*link{home}, slices.DeleteFunc(f.pool.all(), func(l *link) bool { return l == home })...)
	case !home.hasQuorum():
		links = []*link{home}
	}
	for _, l := range links {
		reply, _ := f.ask(ctx, onlyLink{l}, requestAt(wire.LookupWithoutQuorum, c, meta.Name{Dir: dir, Name: name}))
		if reply.OK {
			result, _ := found(reply, nil)
			return result, true
		}
	}
	return vfs.Found{}, false
}

// onlyLink is the route of a call that no other node can answer.
type onlyLink struct{ link *link }

func (o onlyLink) enter() (place, error) {
	if !o.link.usable() {
		return place{}, errcode.Unavailable.New("the node cannot be reached")
	}
	return place{link: o.link}, nil
}

func (onlyLink) leave() {}

// askBriefly puts a question to the home, and does not wait for one to be found.
func (f *FileSystem) askBriefly(request *wire.Request) (*wire.Reply, error) {
	ctx, cancel := context.WithTimeout(f.life, briefTimeout)
	defer cancel()
	return f.ask(ctx, onlyLink{f.home()}, request)
}

func (f *FileSystem) Path(id tlog.ID) ([]meta.Entry, bool) {
	return f.events.path(id, func() ([]meta.Entry, bool) {
		reply, _ := f.askBriefly(&wire.Request{Op: wire.Path, Ref: vfs.Ref{ID: id}})
		return reply.Entries, reply.OK
	})
}

// Space gives the last figures that it had if no node answers.
func (f *FileSystem) Space() vfs.Space {
	if reply, err := f.askBriefly(&wire.Request{Op: wire.Space}); err == nil {
		f.space.Store(&reply.Space)
	}
	if last := f.space.Load(); last != nil {
		return *last
	}
	return vfs.Space{}
}

func (f *FileSystem) List(ctx context.Context, c meta.Caller, dir tlog.ID) ([]meta.Entry, error) {
	f.hasRead.Store(true)
	reply, err := f.ask(ctx, anyLink(f.home), requestAt(wire.List, c, meta.Name{Dir: dir}))
	return reply.Entries, err
}

func (f *FileSystem) Create(ctx context.Context, c meta.Caller, dir tlog.ID, name string, mode uint32) (vfs.Found, error) {
	request := requestAt(wire.Create, c, meta.Name{Dir: dir, Name: name})
	request.Mode = mode
	return found(f.ask(ctx, anyLink(f.home), request))
}

func (f *FileSystem) Mkdir(ctx context.Context, c meta.Caller, dir tlog.ID, name string, mode uint32) (vfs.Found, error) {
	request := requestAt(wire.Mkdir, c, meta.Name{Dir: dir, Name: name})
	request.Mode = mode
	return found(f.ask(ctx, anyLink(f.home), request))
}

func (f *FileSystem) Symlink(ctx context.Context, c meta.Caller, dir tlog.ID, name, target string) (vfs.Found, error) {
	request := requestAt(wire.Symlink, c, meta.Name{Dir: dir, Name: name})
	request.Target = target
	return found(f.ask(ctx, anyLink(f.home), request))
}

func (f *FileSystem) Remove(ctx context.Context, c meta.Caller, dir tlog.ID, name string) error {
	return f.do(ctx, anyLink(f.home), requestAt(wire.Remove, c, meta.Name{Dir: dir, Name: name}))
}

func (f *FileSystem) Rmdir(ctx context.Context, c meta.Caller, dir tlog.ID, name string) error {
	return f.do(ctx, anyLink(f.home), requestAt(wire.Rmdir, c, meta.Name{Dir: dir, Name: name}))
}

func (f *FileSystem) Rename(ctx context.Context, c meta.Caller, from, to meta.Name, noReplace bool) error {
	request := requestAt(wire.Rename, c, from)
	request.To, request.NoReplace = to, noReplace
	in := &invocation{request: request}
	reply, err := f.askAs(ctx, anyLink(f.home), in)
	if reply.Err != nil && !errcode.Uncertain(err) { // The reason may be kept under the file that was in the way.
		if target, failure := f.Lookup(ctx, c, to.Dir, to.Name); failure == nil {
			f.reasons.note(c.UID, in, &outcome{reply: reply}, err, target.ID)
		}
	}
	return err
}

func (f *FileSystem) Stat(ctx context.Context, ref vfs.Ref) (meta.Info, error) {
	reply, err := f.ask(ctx, f.nearRef(ref, false), &wire.Request{Op: wire.Stat, Ref: ref})
	return infoOf(reply), err
}

func (f *FileSystem) Access(ctx context.Context, c meta.Caller, ref vfs.Ref, want meta.Access) error {
	request := requestOn(wire.Access, c, ref)
	request.Want = want
	return f.do(ctx, f.nearRef(ref, false), request)
}

func (f *FileSystem) SetAttr(ctx context.Context, c meta.Caller, ref vfs.Ref, change meta.Change) error {
	request := requestOn(wire.SetAttr, c, ref)
	request.Change = &change
	return f.do(ctx, f.nearRef(ref, false), request)
}

func (f *FileSystem) Truncate(ctx context.Context, c meta.Caller, ref vfs.Ref, size uint64) error {
	request := requestOn(wire.Truncate, c, ref)
	request.Offset = size
	return f.do(ctx, f.nearRef(ref, false), request)
}

func (f *FileSystem) GetXattr(ctx context.Context, c meta.Caller, ref vfs.Ref, name string) (string, error) {
	request := requestOn(wire.GetXattr, c, ref)
	request.Xattr.Name = name
	switch name {
	case errorAttr:
		return f.explain(ctx, request)
	case statusAttr:
		if l := f.pool.to(f.reasons.about(ref.ID, c.UID).node); l != nil && l.hasQuorum() {
			if value, err := f.getXattr(ctx, onlyLink{l}, request); !errcode.Uncertain(err) || l.usable() {
				return value, err
			}
		}
	}
	return f.getXattr(ctx, f.nearRef(ref, false), request)
}

func (f *FileSystem) getXattr(ctx context.Context, r route, request *wire.Request) (string, error) {
	reply, err := f.ask(ctx, r, request)
	return reply.Value, err
}

func (f *FileSystem) ListXattrs(ctx context.Context, ref vfs.Ref) ([]string, error) {
	reply, err := f.ask(ctx, f.nearRef(ref, false), &wire.Request{Op: wire.ListXattrs, Ref: ref})
	return reply.Names, err
}

func (f *FileSystem) ChangeXattr(ctx context.Context, c meta.Caller, ref vfs.Ref, change meta.XattrChange) error {
	request := requestOn(wire.ChangeXattr, c, ref)
	request.Xattr = change
	return f.do(ctx, f.nearRef(ref, false), request)
}

func (f *FileSystem) Watch(w vfs.Watcher) (stop func()) { return f.events.watch(w) }
