package launch

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// DefaultPort is PyTorch's for MASTER_PORT.
const DefaultPort = 29500

const loopback = "127.0.0.1"

// hello is what an agent knows about its host that helps to choose where the ranks meet.
type hello struct {
	Addresses            []string
	SSHClient, SSHServer string // the two ends of the connection that started the agent
	Port                 int
}

func newHello(findPort bool) *hello {
	h := &hello{Addresses: hostAddresses(), Port: DefaultPort}
	if ends := strings.Fields(os.Getenv("SSH_CONNECTION")); len(ends) == 4 {
		h.SSHClient, h.SSHServer = ends[0], ends[2]
	}
	if findPort {
		h.Port = claimPort()
	}
	return h
}

// hostAddresses lists the addresses at which other hosts might reach this one, IPv4 first.
func hostAddresses() []string {
	var v4, v6 []string
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		switch a, ok := address.(*net.IPNet); {
		case !ok || !a.IP.IsGlobalUnicast():
		case a.IP.To4() != nil:
			v4 = append(v4, a.IP.String())
		default:
			v6 = append(v6, a.IP.String())
		}
	}
	return append(v4, v6...)
}

// isThisHost asks no name server. Another name for this host still works, through ssh.
func isThisHost(name string) bool {
	if ip := net.ParseIP(name); ip != nil {
		return ip.IsLoopback() || slices.Contains(hostAddresses(), ip.String())
	}
	own, _ := os.Hostname()
	short, _, _ := strings.Cut(own, ".")
	return strings.EqualFold(name, "localhost") || strings.EqualFold(name, own) || strings.EqualFold(name, short)
}

// masterAddress picks an address of the first host. It prefers one that is known to work, since
// a host's first address is often a container bridge's.
func masterAddress(hosts []*hostLink) string {
	if len(hosts) == 1 || !slices.ContainsFunc(hosts, func(r *hostLink) bool { return r.overSSH }) {
		return loopback
	}
	first := hosts[0]
	candidates := []string{first.task.Host}
	for _, r := range hosts {
		if r.overSSH {
			candidates = append(candidates, r.hello.SSHServer, r.hello.SSHClient)
		}
	}
	for _, address := range slices.Concat(candidates, first.hello.Addresses) {
		if slices.Contains(first.hello.Addresses, address) {
			return address
		}
	}
	return first.task.Host
}

// claimPort returns the first port from the default up that nothing listens on and no other job
// has claimed, without opening it. A claim is an abstract socket name that accepts no connections
// and goes away with this process.
func claimPort() int {
	claim, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return DefaultPort
	}
	v4, _ := os.ReadFile("/proc/net/tcp")
	v6, _ := os.ReadFile("/proc/net/tcp6")
	listening := map[string]bool{}
	for line := range strings.Lines(string(v4) + string(v6)) {
		const stateListen = "0A"
		if columns := strings.Fields(line); len(columns) > 3 && columns[3] == stateListen {
			_, port, _ := strings.Cut(columns[1], ":")
			listening[port] = true
		}
	}
	for port := DefaultPort; port < DefaultPort+1000; port++ {
		name := &unix.SockaddrUnix{Name: fmt.Sprintf("@cleave-master-port-%d", port)}
		if !listening[fmt.Sprintf("%04X", port)] && unix.Bind(claim, name) == nil {
			return port
		}
	}
	return DefaultPort
}
