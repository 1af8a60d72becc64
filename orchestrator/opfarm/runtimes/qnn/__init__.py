"""What the runtimes that drive Qualcomm's QNN share: its libraries, its profiles and its failures."""
