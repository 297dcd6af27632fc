package programs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// writer is a program that logs to the site's log on the local node.
type writer struct {
	name  string
	start func(*site) *logger
	// startRolling, if set, starts the program so that it rotates its own log.
	startRolling func(*site) *logger
	// reopens says that the program opens the log's name again, by itself or on a signal.
	reopens bool
	// overwrites says that the program may lack O_APPEND, and so on a disk
	// overwrites the lines of a second writer.
	overwrites bool
	// truncates says that the program opens the log with O_TRUNC, which a mount
	// refuses once the log has records.
	truncates bool
}

// logger is a running writer.
type logger struct {
	site    *site
	process *cluster.Process
	// send hands the program a line to log. It answers the line "ping" by
	// printing "pong", after it has written those before.
	send func(string) error
	// end makes the program exit and waits until it has.
	end func() error
	// reopen tells a program that needs telling to open the log's name again.
	reopen func()
	// provokeRollover makes a rolling program rotate, where size alone does not.
	provokeRollover func()
	pings           int
}

func (s *site) newLogger(command ...string) *logger {
	l := &logger{site: s, process: s.start(command...), reopen: func() {}, provokeRollover: func() {}}
	l.end = func() error { return l.process.Stop() }
	return l
}

// write has the program log new lines, and waits until it has.
func (l *logger) write(count int) {
	for _, text := range append(l.site.nextLines(count), "ping") {
		l.site.step("send a line", func() error { return l.send(text) })
	}
	l.pings++
	l.site.awaitPrinted(l.process, "pong", l.pings)
}

func (l *logger) stop() { l.site.finish("stop the writer", l.end) }

func (l *logger) signal(signal syscall.Signal) {
	l.site.step("signal the writer", func() error { return syscall.Kill(l.process.PID(), signal) })
}

// rollingBytes is the size at which a rolling program rotates. handlers.py has the same.
const rollingBytes = 100 * lineBytes

var writers = []writer{
	{name: "sh >", start: shell(echoLoop + ` >"$1"`), overwrites: true, truncates: true},
	{name: "sh > 2>&1 &", start: shell(backgroundJob), overwrites: true, truncates: true},
	{name: "sh >>", start: shell(echoLoop + ` >>"$1"`)},
	{name: "sh >> each line", start: shell(echoEachLine), reopens: true},
	{name: "nginx", start: nginx, reopens: true},
	{name: "rsyslog omfile", start: omfile, reopens: true},
	{name: "Python File", start: python("plain")},
	{name: "Python WatchedFile", start: python("watched"), reopens: true},
	{name: "Python RotatingFile", start: python("sized-large"), startRolling: python("sized")},
	{name: "Python TimedRotatingFile", start: python("daily"), startRolling: pythonEverySecond},
	{name: "logback", start: logback(1 << 30), startRolling: logback(rollingBytes)},
	{name: "log4j2 RollingFile", start: log4j2("RollingFile", 1<<30), startRolling: log4j2("RollingFile", rollingBytes)},
	{
		name: "log4j2 RandomAccessFile", overwrites: true,
		start: log4j2("RandomAccessFile", 0), startRolling: log4j2("RollingRandomAccessFile", rollingBytes),
	},
	{name: "lumberjack", start: lumberjack, startRolling: lumberjack, overwrites: true},
}

// piped starts a program that logs its standard input, and waits until it is ready.
func (s *site) piped(command ...string) *logger {
	fifo := s.scratch(fmt.Sprint("fifo", len(s.processes)))
	var input *os.File
	s.step("make a pipe", func() (err error) {
		if err := syscall.Mkfifo(fifo, 0o600); err != nil {
			return err
		}
		// Opening both ends does not wait for the program.
		input, err = os.OpenFile(fifo, os.O_RDWR, 0)
		return err
	})
	l := s.newLogger(append([]string{"sh", "-c", `exec "$@" <"$0"`, fifo}, command...)...)
	l.send = func(text string) error { return sendWithin(input, text+"\n") }
	l.end = func() error { return errors.Join(input.Close(), l.process.Wait()) }
	l.write(0)
	return l
}

// deadlineWriter is a pipe or a socket.
type deadlineWriter interface {
	io.Writer
	SetWriteDeadline(time.Time) error
}

func sendWithin(to deadlineWriter, text string) error {
	if err := to.SetWriteDeadline(time.Now().Add(deliveryTimeout)); err != nil {
		return err
	}
	_, err := io.WriteString(to, text)
	return err
}

// Like most scripts, these do not check whether echo succeeded.
const (
	echoLoop     = `while read -r l; do case $l in ping) echo pong >&3;; *) echo "$l";; esac; done`
	echoEachLine = `while read -r l; do case $l in ping) echo pong;; *) echo "$l" >>"$1";; esac; done`
	// The job's lines with an even number go to standard error, from a child process.
	backgroundJob = `exec 4<&0
		while read -r l; do
			case $l in ping) echo pong >&3;; *[02468]-x*) (echo "$l" >&2);; *) echo "$l";; esac
		done <&4 >"$1" 2>&1 &
		wait`
)

func shell(script string) func(*site) *logger {
	return func(s *site) *logger { return s.piped("sh", "-c", "exec 3>&1; "+script, "sh", s.log(local)) }
}

func python(handler string) func(*site) *logger {
	return func(s *site) *logger {
		return s.piped("/usr/bin/python3", "testdata/handlers.py", handler, s.log(local))
	}
}

func pythonEverySecond(s *site) *logger {
	l := python("timed")(s)
	// The handler rotates at its first record after a second has passed.
	l.provokeRollover = func() { time.Sleep(time.Second) }
	return l
}

// javaStarts bounds how many Java programs start at once. A start takes seconds
// of processor time, and many together would starve each other and the nodes.
var javaStarts = make(chan struct{}, runtime.NumCPU())

func java(library, configuration string, rollAtBytes int) func(*site) *logger {
	return func(s *site) *logger {
		javaStarts <- struct{}{}
		defer func() { <-javaStarts }()
		return s.piped("java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData",
			// log4j2 looks up the host's name, which must not reach a name server.
			"-Djdk.net.hosts.file=/etc/hosts",
			"-cp", installed("classes")+":"+installed("jars/*"),
			configuration, "-Dlog="+s.log(local), fmt.Sprint("-Dsize=", rollAtBytes), "LogInput", library)
	}
}

func logback(rollAtBytes int) func(*site) *logger {
	return java("logback", "-Dlogback.configurationFile=testdata/logback.xml", rollAtBytes)
}

func log4j2(appender string, rollAtBytes int) func(*site) *logger {
	return java("log4j2", "-Dlog4j2.configurationFile=testdata/log4j2-"+appender+".xml", rollAtBytes)
}

func lumberjack(s *site) *logger {
	l := s.piped(installed("lumberjack"), s.log(local))
	l.provokeRollover = func() {
		s.step("ask for a rotation", func() error { return l.send("rotate") })
		l.write(0)
	}
	return l
}

// dial connects to a Unix socket as soon as the program has made it.
func (s *site) dial(network, path string) (conn net.Conn) {
	s.await("connect to the writer", func() (err error) {
		conn, err = net.Dial(network, path)
		return err
	})
	return conn
}

func omfile(s *site) *logger {
	socket := s.scratch("syslog.sock")
	l := s.newLogger(s.rsyslogd(fmt.Sprintf(`
		module(load="imuxsock" sysSock.use="off")
		input(type="imuxsock" socket=%q)
		template(name="pong" type="string" string="pong\n")
		template(name="line" type="string" string="%%msg:2:$%%\n")
		if $msg startswith " line-" then action(type="omfile" file=%q template="line")
		else if $msg == " ping" then action(type="omfile" file="/dev/stdout" template="pong")
		else action(type="omfile" file="/dev/stdout" template="bare")`, socket, s.log(local)))...)
	conn := s.dial("unixgram", socket)
	l.send = func(text string) error { return sendWithin(conn, "<14>app: "+text) }
	l.end = func() error { return errors.Join(conn.Close(), l.process.Stop()) }
	l.reopen = func() {
		l.signal(syscall.SIGHUP)
		s.awaitClosed(l.process)
	}
	return l
}

// nginxConfig keeps the worker under the tests' user, as a mount by default admits no other.
const nginxConfig = `
	daemon off;
	user root;
	pid nginx.pid;
	error_log stderr notice;
	events {}
	http {
		client_body_temp_path temp;
		proxy_temp_path temp;
		fastcgi_temp_path temp;
		uwsgi_temp_path temp;
		scgi_temp_path temp;
		log_format line $args;
		log_format pong pong;
		map $args $is_line { ping 0; default 1; }
		map $args $is_ping { ping 1; default 0; }
		access_log %q line if=$is_line;
		access_log /dev/stdout pong if=$is_ping;
		server {
			listen unix:%s;
			return 204;
		}
	}`

func nginx(s *site) *logger {
	socket := s.scratch("nginx.sock")
	config := s.scratchFile("nginx.conf", fmt.Sprintf(nginxConfig, s.log(local), socket))
	l := s.newLogger(installed("nginx"), "-e", "stderr", "-p", s.group.Dir, "-c", config)
	s.awaitPrinted(l.process, "start worker process ", 1)
	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }
	client := http.Client{Timeout: deliveryTimeout, Transport: &http.Transport{DialContext: dial}}
	l.send = func(text string) error {
		response, err := client.Get("http://localhost/?" + text)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	reopenings := 0
	l.reopen = func() {
		l.signal(syscall.SIGUSR1)
		// The master and its one worker each say so. The colon leaves out the line about the signal.
		reopenings += 2
		s.awaitPrinted(l.process, ": reopening logs", reopenings)
	}
	return l
}
