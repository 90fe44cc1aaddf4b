"""Running a part of the plan on other machines. A plugin brings the machines and the transport."""
