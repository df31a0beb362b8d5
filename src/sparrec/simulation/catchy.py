"""The name under which the example of release 0.1.0 imports the clickbait shop."""

from sparrec.simulation.clickbait import clickbait_shop

catchy_shop = clickbait_shop
