"""What each action of an experiment causes (its uplift), and whether the experiment can tell."""
