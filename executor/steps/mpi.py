"""The variables with which `mpirun` in a script finds the gang's hosts, and reaches them."""

from gangline.executor.network import interface_of
from gangline.executor.steps.folder import REMOTE_SHELL, StepsFolder
from gangline.protocol.executor_messages import Launch


def mpi_variables(launch: Launch, steps: StepsFolder) -> dict[str, str]:
    shell = str(steps.programs / REMOTE_SHELL)
    env = {
        # Open MPI 4
        "OMPI_MCA_plm_rsh_agent": shell,
        "OMPI_MCA_orte_default_hostfile": steps.hostfile,
        "OMPI_MCA_plm_rsh_no_tree_spawn": "1",  # Only the first host can start anything.
        "OMPI_MCA_if_base_do_not_resolve": "1",  # An agent's name need not be in the DNS.
        "OMPI_MCA_hwloc_base_binding_policy": "none",  # Every job would pick the first cores.
        # Open MPI 5
        "PRTE_MCA_plm_ssh_agent": shell,
        "PRTE_MCA_prte_default_hostfile": steps.hostfile,
        "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
        # MPICH
        "HYDRA_LAUNCHER": "rsh",
        "HYDRA_LAUNCHER_EXEC": shell,
        "HYDRA_HOST_FILE": str(steps.hydra_hostfile),
        "HYDRA_ENV": "none",  # Or every host would get the first one's CUDA_VISIBLE_DEVICES.
    }
    if interface := interface_of(launch.address):  # Otherwise they may pick docker0.
        names = ("OMPI_MCA_oob_tcp_if_include", "OMPI_MCA_btl_tcp_if_include", "HYDRA_IFACE")
        env |= dict.fromkeys(names, interface)
    return env
