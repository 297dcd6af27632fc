package hdfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/colinmarc/hdfs/v2"
	"github.com/colinmarc/hdfs/v2/hadoopconf"

	"github.com/tlogfs/tlogfs/tlog/backoff"
)

const defaultPort = "8020"

// connection is an HDFS client that serves a single call. The library takes no contexts, so the only way to
// cancel a call is to close its sockets, which therefore cannot be shared.
type connection struct {
	*hdfs.Client
	replicas int // the cluster's default
	cancel   context.CancelFunc
	// temp is the call's temporary file, while that may exist.
	temp string
}

// with makes a call on a connection of its own. It also removes the temporary files that this call and earlier ones have left.
func (s *Store) with(ctx context.Context, call func(*connection) error) error {
	return s.retry(ctx, func(c *connection) error {
		defer c.Close()
		err := call(c)
		if c.temp != "" {
			s.leftovers.add(c.temp)
		}
		if !s.leftovers.remove(c) && c.temp != "" {
			s.removeLeftovers(context.WithoutCancel(ctx))
		}
		return err
	})
}

// removeLeftovers uses a new connection, because a call that has failed or been cancelled has lost its own.
func (s *Store) removeLeftovers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, s.serverTimeout)
	defer cancel()
	if options, err := s.options(); err == nil {
		if c, err := s.connect(ctx, options); err == nil {
			defer c.Close()
			s.leftovers.remove(c)
		}
	}
}

// retry hands a new connection to call, which must see that it is closed. If a nameservice loses its active NameNode, retry
// does so again for up to half of the time that ctx has left, in which another may take over.
func (s *Store) retry(ctx context.Context, call func(*connection) error) error {
	deadline, _ := ctx.Deadline()
	giveUpAt := time.Now().Add(time.Until(deadline) / 2)
	pause := backoff.Backoff{Min: 100 * time.Millisecond, Max: time.Second}
	for {
		options, err := s.options()
		if err != nil {
			return err
		}
		c, err := s.connect(ctx, options)
		// The library gives this cause only as text.
		mayFailOver := err != nil && strings.Contains(err.Error(), "StandbyException")
		if err == nil {
			err = call(c)
			mayFailOver = isDisconnection(err)
		}
		if !mayFailOver || len(options.Addresses) == 1 || time.Now().After(giveUpAt) || !pause.Wait(ctx) {
			return translate(err)
		}
	}
}

func isDisconnection(err error) bool {
	_, isNetwork := errors.AsType[*net.OpError](err)
	return isNetwork || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		err != nil && strings.Contains(err.Error(), "no available namenodes")
}

// connect returns a connection to the first NameNode that is active, or else the failures of all.
func (s *Store) connect(ctx context.Context, options hdfs.ClientOptions) (*connection, error) {
	var failures []string
	for _, address := range options.Addresses {
		c, err := s.connectTo(ctx, options, address)
		if err == nil {
			s.active.Store(address)
			return c, nil
		}
		if len(options.Addresses) == 1 {
			return nil, err
		}
		failures = append(failures, fmt.Sprintf("%s: %v", address, err))
	}
	return nil, fmt.Errorf("no NameNode of %s is active: %s", s.authority, strings.Join(failures, "; "))
}

func (s *Store) connectTo(ctx context.Context, options hdfs.ClientOptions, address string) (*connection, error) {
	ctx, cancel := context.WithCancel(ctx)
	options.Addresses = []string{address}
	options.DatanodeDialFunc = func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := s.dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return timeoutConn{conn, s.serverTimeout}, nil
	}
	options.NamenodeDialFunc = func(_ context.Context, network, address string) (net.Conn, error) {
		return s.dial(ctx, network, address)
	}
	client, err := hdfs.NewClient(options)
	if err != nil {
		cancel()
		return nil, err
	}
	c := &connection{Client: client, cancel: cancel}
	defaults, err := client.ServerDefaults() // A standby refuses this.
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	c.replicas = defaults.Replication
	return c, nil
}

// dial returns a socket that is closed when ctx ends.
func (s *Store) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: s.serverTimeout}).DialContext(ctx, network, address)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

// timeoutConn fails a read from a silent DataNode early enough that the call can still try another.
type timeoutConn struct {
	net.Conn
	timeout time.Duration
}

func (c timeoutConn) Read(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// Close may be called while the connection is in use.
func (c *connection) Close() error {
	c.cancel()
	if err := c.Client.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// nameNodes returns the addresses to try, in order.
func (s *Store) nameNodes(conf hadoopconf.HadoopConf) []string {
	if addresses := conf.NamenodesForNameservice(s.authority); len(addresses) > 0 {
		active, _ := s.active.Load().(string)
		if i := slices.Index(addresses, active); i > 0 {
			addresses[0], addresses[i] = active, addresses[0]
		}
		return addresses
	}
	if _, _, err := net.SplitHostPort(s.authority); err != nil {
		return []string{s.authority + ":" + defaultPort}
	}
	return []string{s.authority}
}

func (s *Store) options() (options hdfs.ClientOptions, err error) {
	conf, err := hadoopconf.LoadFromEnvironment()
	if err != nil {
		return options, fmt.Errorf("read the Hadoop configuration: %w", err)
	}
	for name, value := range conf {
		conf[name] = strings.TrimSpace(value) // Hadoop allows a value on a line of its own.
	}
	options = hdfs.ClientOptionsFromConf(conf)
	options.Addresses = s.nameNodes(conf)
	if len(options.Addresses) > 1 {
		options.NamenodeReadTimeout = s.serverTimeout
	}
	if options.KerberosClient != nil {
		options.KerberosClient, err = s.login.Client()
		return options, err
	}
	options.User = os.Getenv("HADOOP_USER_NAME")
	if options.User == "" {
		current, err := user.Current()
		if err != nil {
			return options, fmt.Errorf("set HADOOP_USER_NAME: %w", err)
		}
		options.User = current.Username
	}
	return options, nil
}
